# The R side of _worker.py. It is evaluated after wire.R, and its value is the request handler.

MAX_WARNINGS <- 50 # as in R's console; a loop can emit any number

get_parameter_names <- function(f) {
  signature <- args(f)
  if (is.null(signature)) character() else as.character(names(formals(signature)))
}

# Replace underscores in a keyword with dots if only the dotted name is a parameter of
# `f` or of its default method.
match_dotted_keywords <- function(f, name, keywords) {
  function_environment <- environment(f)
  if (is.null(function_environment)) function_environment <- baseenv() # a primitive
  default_method <- get0(paste0(sub(".*::", "", name), ".default"), function_environment)
  parameters <- get_parameter_names(f)
  if (is.function(default_method)) parameters <- c(parameters, get_parameter_names(default_method))
  dotted <- chartr("_", ".", keywords)
  ifelse(dotted %in% parameters & !keywords %in% parameters, dotted, keywords)
}

# A variable name for each argument: its keyword, the parameter that it fills, or x1, x2, ...
choose_variable_names <- function(f, keywords) {
  variable_names <- as.character(keywords)
  positional <- which(variable_names == "")
  parameters <- get_parameter_names(f)
  parameters_before_dots <- parameters[cumsum(parameters == "...") == 0]
  candidates <- c(setdiff(parameters_before_dots, variable_names), paste0("x", seq_along(positional)))
  variable_names[positional] <- candidates[seq_along(positional)]
  make.names(variable_names, unique = TRUE)
}

# `keywords` has one entry for each of `values`: "" for a positional argument.
call_function <- function(name, values, keywords) {
  reference <- build_function_reference(name)
  if (is.name(reference)) {
    f <- get(name, globalenv(), mode = "function")
  } else {
    f <- eval(reference)
  }
  keywords <- match_dotted_keywords(f, name, keywords)
  # Pass variables, or R would deparse the data into data.name and error messages.
  variable_names <- choose_variable_names(f, keywords)
  scope <- list2env(stats::setNames(values, variable_names), parent = globalenv())
  symbols <- stats::setNames(lapply(variable_names, as.name), keywords)
  eval(as.call(c(reference, symbols)), scope)
}

evaluate_code <- function(code, values, packages) {
  for (package in packages) {
    suppressPackageStartupMessages(library(package, character.only = TRUE))
  }
  scope <- list2env(values, parent = globalenv())
  eval(parse(text = code, keep.source = FALSE, encoding = "UTF-8"), scope)
}

run_request <- function(encoded_request) {
  request <- decode_value(encoded_request)
  setwd(request$directory)
  action <- switch(request$action,
    call = call_function,
    evaluate = evaluate_code
  )
  do.call(action, request$arguments, quote = TRUE)
}

# Returns the encoded list(value, warnings) or list(error, warnings).
function(encoded_request) {
  warning_messages <- list()
  record_warning <- function(condition) {
    if (length(warning_messages) < MAX_WARNINGS) {
      warning_messages <<- c(warning_messages, conditionMessage(condition))
    }
    tryInvokeRestart("muffleWarning")
  }
  reply <- tryCatch(
    withCallingHandlers(list(value = run_request(encoded_request)), warning = record_warning),
    error = function(condition) list(error = conditionMessage(condition))
  )
  encode_value(c(reply, list(warnings = warning_messages)))
}
