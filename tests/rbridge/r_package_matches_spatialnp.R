# Values, attributes and arguments must all be SpatialNP's.
set.seed(1)
X <- matrix(rt(90, 5), 30, dimnames = list(paste0("r", 1:30), c("a", "b", "c")))
Y <- matrix(rnorm(90), 30)
g <- gl(3, 10)

functions <- getNamespaceExports("SpatialNP")
stopifnot(setequal(c(functions, "use_spatialnppy"), getNamespaceExports("spatialnppy")))

calls <- c(
  lapply(setdiff(functions, c("to.shape", "sr.indep.test", "spatial.signrank")), function(name) {
    if (endsWith(name, ".inc")) call(name, quote(X), permute = FALSE) else call(name, quote(X))
  }),
  expression(
    to.shape(cov(X)),
    spatial.signrank(X, FALSE, FALSE),
    spatial.rank(X[, 1]),
    sr.indep.test(X, Y),
    sr.indep.test(X, g = "b", score = "rank"),
    sr.loc.test(X, g = g, score = "rank"),
    sr.loc.test(X, Y)
  )
)
normalize_result <- function(result) {
  if (inherits(result, "htest")) {
    result$data.name <- NULL # SpatialNP's often holds the data themselves
    result$p.value <- unname(result$p.value)
    return(unclass(result)[sort(names(result))])
  }
  # A by-product of SpatialNP's fit, which its manual does not mention.
  if (!is.null(attr(result, "shape"))) attr(attr(result, "shape"), "location") <- NULL
  result
}
mismatches <- character()
for (call in calls) {
  name <- as.character(call[[1]])
  implementations <- lapply(c("SpatialNP", "spatialnppy"), getExportedValue, name)
  results <- lapply(implementations, function(f) normalize_result(do.call(f, as.list(call)[-1])))
  comparisons <- list(
    all.equal(formals(implementations[[1]]), formals(implementations[[2]])),
    all.equal(results[[1]], results[[2]], tolerance = 1e-4)
  )
  mismatches <- c(mismatches, sprintf("%s: %s", name, unlist(Filter(is.character, comparisons))))
}
if (length(mismatches)) stop(paste(mismatches, collapse = "\n"))
cat(length(functions), "functions match")
