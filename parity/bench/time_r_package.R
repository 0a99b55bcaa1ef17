# Times spatialnppy and SpatialNP and prints a Markdown table.

set.seed(1)
X <- matrix(rt(5000, 3), 1000)
Y <- matrix(rt(5000, 3), 1000)
small_sample <- X[1:30, ]
calls <- expression(
  SCov(small_sample),
  signs.shape(X),
  SSCov(X),
  rank.shape(X),
  symmhuber(X),
  ae.hl.estimate(X),
  sr.loc.test(X, Y, score = "rank")
)

measure_milliseconds <- function(package, call) {
  call[[1]] <- getExportedValue(package, as.character(call[[1]]))
  time_one_call <- function() {
    start <- Sys.time()
    eval(call, globalenv())
    1000 * as.numeric(Sys.time() - start, units = "secs")
  }
  # The first call loads Python and its compiled kernels.
  median(replicate(4, time_one_call())[-1])
}

cat(sprintf("First call: %.1f s\n\n", system.time(spatialnppy::SCov(small_sample))[["elapsed"]]))
cat("| Call | SpatialNP (ms) | spatialnppy (ms) | Ratio |\n|---|---|---|---|\n")
for (call in calls) {
  milliseconds <- sapply(c("SpatialNP", "spatialnppy"), measure_milliseconds, call)
  cat(sprintf(
    "| `%s` | %.1f | %.1f | %.1f |\n",
    deparse(call), milliseconds[1], milliseconds[2], milliseconds[1] / milliseconds[2]
  ))
}
