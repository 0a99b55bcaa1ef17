# Sending a call to Python, and giving its result SpatialNP's structure.

python_state <- new.env()

import_python_plugin <- function() {
  if (is.null(python_state$plugin)) {
    python_state$plugin <- tryCatch(
      reticulate::import("rbridge._plugin"),
      error = function(condition) {
        stop(
          "Cannot load spatialnp_py. Set RETICULATE_PYTHON to a Python in which it is ",
          "installed, then restart R.\n", conditionMessage(condition),
          call. = FALSE
        )
      }
    )
  }
  python_state$plugin
}

uses_random_numbers <- function(frame) {
  flags <- mget(c("cond", "permute"), frame, ifnotfound = FALSE)
  any(as.logical(unlist(flags)))
}

# The body of every wrapper. `call` and `frame` are the wrapper's.
run_in_python <- function(name, call, frame) {
  arguments <- get_supplied_arguments(frame, FORMALS_BY_FUNCTION[[name]])
  arguments <- convert_arguments_to_values(name, arguments)
  # R's generator draws Python's seed, so set.seed() makes results reproducible.
  if (uses_random_numbers(frame)) arguments$rng <- sample.int(.Machine$integer.max, 1)

  reply <- decode_value(import_python_plugin()$run_function(name, encode_value(arguments), is_redirected()))
  report_defects(name, unlist(reply$defects))
  for (message in reply$warnings) warning(simpleWarning(message, call))
  if (!is.null(reply$error)) stop(simpleError(reply$error, call))
  value <- reply$value
  if (inherits(value, "htest")) {
    value$data.name <- format_data_name(value$data.name, call)
  }
  add_result_attributes(value, name, arguments)
}

# Add the names and dimensions that SpatialNP's result has.
add_result_attributes <- function(value, name, arguments) {
  X <- arguments[["X"]]
  if (name == "to.shape") attributes(value) <- attributes(as.matrix(arguments$M))
  if (name == "spatial.signs") rownames(value) <- rownames(as.matrix(stats::na.omit(X)))
  if (name == "mvhuberM" && !is.null(colnames(X))) {
    names(value$location) <- colnames(X)
    dimnames(value$scatter) <- list(colnames(X), colnames(X))
  }
  score <- if (is.null(arguments$score)) "sign" else arguments$score[[1]]
  is_sign_shape <- name == "signs.shape" || (name == "spatial.shape" && score == "sign")
  if (is_sign_shape && !isTRUE(arguments$fixed.loc)) {
    attr(value, "location") <- as.matrix(attr(value, "location"))
  }
  value
}

# Substitute the caller's expressions into `template`: "X", "X and Y" or "X by g".
format_data_name <- function(template, call) {
  words <- strsplit(template, " ", fixed = TRUE)[[1]]
  parameter_indices <- if (length(words) == 3) c(1, 3) else 1
  words[parameter_indices] <- vapply(words[parameter_indices], function(parameter) {
    deparse(call[[parameter]], width.cutoff = 200, nlines = 1)
  }, "")
  paste(words, collapse = " ")
}
