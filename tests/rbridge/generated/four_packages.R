# The script from which release 416abbc's `audit --write` generated test_four_packages.py
# and test_four_packages.json. Do not regenerate or edit those two files.
library(MNM)
X <- as.matrix(swiss[1:16, 1:3])
g <- gl(2, 8)
d <- data.frame(X, g, Education = swiss$Education[1:16])

rank.shape(X, eps = 1e-9, maxiter = Inf)
sr.loc.test(X, g = g, score = "rank")
SSCov(X[c(1, 1:8), ])
SSCov(rbind(X, NA), na.action = na.omit)
try(SSCov(rbind(X, NA)), silent = TRUE)

mv.1sample.test(X, c(75, 50, 16), "sign")
fit <- mv.l1lm(cbind(Fertility, Agriculture) ~ Education + g, data = d)
predict(fit, d[1:3, ])
mvPCA(X, "rank")

HotellingsT2(X ~ g)
spatial.median(X)

coordinates <- ics(X, covOrigin, cov4, S2args = list(location = "Origin"))
summary(coordinates)
mvnorm.skew.test(X)
