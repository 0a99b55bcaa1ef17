# Calls that need each verdict, or careful Python code. test_verdicts.py audits this once.
suppressMessages(library(MNM))
options(warn = 2)
sprintf <- saveRDS <- function(...) stop("masked") # must not affect the audit

X <- swiss[21:47, 1:3]
HotellingsT2(swiss[1:20, 1:3], X)
d <- transform(mtcars, cyl = factor(cyl, c(8, 4, 6)))
full <- mv.l1lm(as.matrix(d[, c(1, 3)]) ~ wt + cyl, data = d)
summary(full)
sr.sphere.test(ics.components(ics(X)))

a <- as.matrix(swiss[1:20, 1:3])
b <- a + 1 + sin((1:60)^2)
HotellingsT2(a, b, NULL, "f", na.fail, )
HotellingsT2(a, b, unused = stop("never evaluated"))
HotellingsT2(a, b, paired = TRUE)
m <- c(70, 50, 16)
sr.loc.test(X, mu = m)
g <- gl(2, 10)
rank.ctest(a, g = g)
HotellingsT2(a ~ g, data = data.frame(g = gl(2, 1, 20)))
try(HotellingsT2(cbind(mpg, hp) ~ factor(am), data = d), silent = TRUE)

tied <- a[c(1, 1:19), ]
try(mv.Csample.test(tied, factor(g, 1:3), "sign"), silent = TRUE)
try(sr.loc.test(tied, g = as.character(g), score = "rank"), silent = TRUE)

options(warn = 0)
ICS(a, S2 = function(x) 2 * cov4(x))
ICS(a, S2 = ICS_scovq, S2_args = list(y = b[, 1]))
between <- crossprod(scale(rowsum(iris[1:4], iris$Species), scale = FALSE))
singular <- ICS(iris[1:4], S2 = between)
coef(singular)
suppressWarnings(ics(iris[1:4], cov(iris[1:4]), between))
ICS(iris[1:4] * rep(10^c(-12, -4, 4, 12), each = 150))

d$mpg[2] <- NA
excluded <- mv.l1lm(cbind(mpg, hp) ~ wt, data = d, na.action = na.exclude)
residuals(excluded)
center <- mv.1sample.est(a, "rank")
affine.trans(a, center$vcov)
mv.2way.test(a, gl(10, 1, 20), g)
sr.indep.test(a, swiss[1:20, 4:5])
