# With the stub of SpatialNP, whose RCov is wrong, and a package that imports it.
library(spatialnppy)
X <- as.matrix(swiss[1:3])
expected <- RCov(X)
collect_warnings <- function(code) {
  messages <- character()
  withCallingHandlers(code, warning = function(w) {
    messages <<- c(messages, conditionMessage(w))
    invokeRestart("muffleWarning")
  })
  messages
}
check_call_paths <- function() {
  vapply(list(RCov(X), SpatialNP::RCov(X), importer::spread(X)), identical, NA, expected)
}

stopifnot(
  grepl("only after use_spatialnppy", collect_warnings(SpatialNP::RCov)),
  grepl("SpatialNP now masks", collect_warnings(library(SpatialNP))),
  !use_spatialnppy(),
  use_spatialnppy(),
  check_call_paths(), # the importer loads while SpatialNP is redirected
  use_spatialnppy(FALSE),
  !check_call_paths(),
  !use_spatialnppy(),
  check_call_paths(),
  grepl("importer now masks spatialnppy's SCov", collect_warnings(library(importer)))
)
cat("done")
