library(spatialnppy)
options(warn = 2)
X <- as.matrix(LifeCycleSavings[c(1, 2, 5)])
Y <- LifeCycleSavings[3:4]
get_condition_message <- function(code) tryCatch(code, condition = conditionMessage)

functions <- setdiff(getNamespaceExports("spatialnppy"), "use_spatialnppy")
for (name in functions) {
  result <- suppressWarnings(switch(name,
    to.shape = to.shape(cov(X)),
    sr.indep.test = sr.indep.test(X, Y),
    get(name)(X)
  ))
  stopifnot(all(is.finite(unlist(Filter(is.numeric, as.list(result))))))
}

differences <- t(combn(nrow(X), 2, function(i) X[i[1], ] - X[i[2], ]))
signs <- differences / sqrt(rowSums(differences^2))
test <- sr.indep.test(X, Y, score = "r")
scores <- spatial.signs(X)
fit_with_seed <- function(seed) {
  set.seed(seed)
  symmhuber.inc(X, m = 2)
}
X_missing <- replace(X, 3, NA)
impute_zeros <- function(x) replace(x, is.na(x), 0)
compute_group_statistic <- function(X, ...) sr.loc.test(X, g = gl(2, 25), ...)$statistic

stopifnot(
  all.equal(SSCov(X), crossprod(signs) / nrow(signs), check.attributes = FALSE),
  all.equal(SSCov(rbind(X, NA), na.action = na.omit), SSCov(X)),
  all.equal(SCov(X, location = colMeans), SCov(X, colMeans(X))),
  inherits(test, "htest"),
  identical(test$data.name, "X and Y"),
  identical(test$parameter, c(df = 6)),
  any(grepl("^Q.2 = .*, df = 6, p-value", capture.output(test))),
  identical(dim(scores), dim(X)),
  identical(dim(attr(scores, "shape")), c(3L, 3L)),
  length(attr(scores, "center")) == 3,
  identical(fit_with_seed(1), fit_with_seed(1)),
  !identical(fit_with_seed(1), fit_with_seed(2)),
  grepl("row 51.*na.action = na.omit", get_condition_message(SSCov(rbind(X, NA)))),
  grepl("column 4 ", get_condition_message(rank.shape(unname(cbind(X, 1))))),
  grepl("row 2\\b", get_condition_message(sr.loc.test(X, g = factor(c(1, NA, rep(1:2, 24)))))),
  grepl("^fixed.loc must be TRUE or FALSE, not 'cond_n'", get_condition_message(signs.shape(X, "cond_n"))),
  all.equal(SSCov(X_missing, na.action = impute_zeros), SSCov(impute_zeros(X_missing))),
  all.equal(compute_group_statistic(X_missing, na.action = impute_zeros), compute_group_statistic(impute_zeros(X_missing))),
  all.equal(compute_group_statistic(X_missing, na.action = na.exclude), compute_group_statistic(X_missing, na.action = na.omit)),
  all.equal(
    sr.indep.test(X_missing, Y, na.action = na.exclude)$statistic,
    sr.indep.test(X[-3, ], Y[-3, ])$statistic
  ),
  grepl("converge", get_condition_message(rank.shape(X, maxiter = 1)))
)
cat(length(functions), "functions ran")
