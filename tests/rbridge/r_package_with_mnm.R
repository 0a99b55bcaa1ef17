library(spatialnppy)
options(warn = 2)
use_spatialnppy()
library(MNM)
set.seed(1)
X <- matrix(rt(120, 5), 40)
compute_mnm_results <- function() {
  list(
    mv.Csample.test(X, gl(2, 20), "rank", "inner")$statistic,
    mv.1sample.est(X, "sign", "inner")$location,
    mv.1sample.est(X + 10, "rank", "inner")$location,
    mv.shape.est(X, "rank", "inner"),
    mv.ind.test(X[, 1:2], X[40:1, 2:3], "rank")$statistic,
    coef(mv.l1lm(X[, 1:2] ~ X[, 3], "rank", "inner"))
  )
}
compute_with_duplicate_rows <- function() {
  c(
    sr.indep.test(iris[1:2], iris[3:4], score = "rank")$statistic,
    mv.shape.est(iris[1:4], "rank")[[1]]
  )
}
collect_messages <- function(code) {
  messages <- character()
  withCallingHandlers(code, message = function(condition) {
    messages <<- c(messages, conditionMessage(condition))
    invokeRestart("muffleMessage")
  })
  messages
}
messages <- collect_messages(replicate(2, mv.Csample.test(X[c(1, 1:39), ], gl(2, 20), "rank")))
stopifnot(length(messages) == 1, grepl("duplicate rows", messages))
redirected_results <- compute_mnm_results()
stopifnot(round(compute_with_duplicate_rows()[[1]], 1) == 130.3, is.finite(compute_with_duplicate_rows()))
use_spatialnppy(FALSE)
stopifnot(
  all.equal(redirected_results, compute_mnm_results(), tolerance = 1e-4, check.attributes = FALSE),
  round(compute_with_duplicate_rows()[[1]], 1) == 13.6,
  is.nan(compute_with_duplicate_rows()[[2]])
)
cat("done")
