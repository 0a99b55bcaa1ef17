# The arguments of an active SpatialNP call, as values that Python accepts.
# The audit, rbridge/r/audit.R, also sources this file.

# The unevaluated arguments in `...`. An empty one, from a trailing comma, is included.
get_dot_expressions <- function(frame) {
  if (!exists("...", frame, inherits = FALSE)) {
    return(list())
  }
  as.list(eval(quote(substitute(list(...))), frame))[-1]
}

# The evaluated arguments that the caller supplied, including those in `...`.
# evaluate(symbol, frame) gives the value of one.
get_supplied_arguments <- function(frame, formals, evaluate = eval) {
  is_missing <- function(name) eval(call("missing", as.name(name)), frame)
  supplied_names <- Filter(Negate(is_missing), setdiff(names(formals), "..."))
  dots <- get_dot_expressions(frame)
  dot_indices <- which(!vapply(dots, identical, NA, quote(expr = )))
  symbols <- c(
    sapply(supplied_names, as.name, simplify = FALSE),
    lapply(dot_indices, function(index) as.name(paste0("..", index)))
  )
  lapply(symbols, function(symbol) evaluate(symbol, frame))
}

# "fail" or "omit", which compat accepts, or NULL for any other function.
get_na_action_name <- function(na_action) {
  na_action <- match.fun(na_action)
  if (identical(na_action, stats::na.fail)) {
    return("fail")
  }
  if (identical(na_action, stats::na.omit) || identical(na_action, stats::na.exclude)) {
    return("omit")
  }
  NULL
}

# Apply a custom na.action in R. Arguments that share their rows are passed to it together.
apply_na_action <- function(name, arguments) {
  na_action <- match.fun(arguments[["na.action"]])
  arguments$na.action <- NULL
  X <- as.matrix(arguments[["X"]])
  x_columns <- seq_len(ncol(X))
  Y <- arguments[["Y"]]
  g <- arguments[["g"]]
  if (name == "sr.indep.test" && is.null(g) && !is.null(Y)) {
    combined <- as.matrix(na_action(cbind(X, as.matrix(Y))))
    arguments$X <- combined[, x_columns, drop = FALSE]
    arguments$Y <- combined[, -x_columns, drop = FALSE]
  } else if (name == "sr.loc.test" && is.null(Y) && !is.null(g)) {
    g <- factor(g)
    combined <- as.matrix(na_action(cbind(X, as.integer(g))))
    arguments$X <- combined[, x_columns, drop = FALSE]
    arguments$g <- factor(combined[, -x_columns], seq_along(levels(g)), levels(g))
  } else {
    arguments$X <- na_action(arguments[["X"]])
    if (!is.null(Y)) arguments$Y <- na_action(Y)
  }
  arguments
}

# Resolve the arguments that are functions, or vectors of choices.
convert_arguments_to_values <- function(name, arguments) {
  if (length(arguments[["score"]]) > 1) arguments$score <- arguments$score[[1]] # as match.arg does
  if (!is.null(arguments[["na.action"]])) {
    na_action_name <- get_na_action_name(arguments[["na.action"]])
    if (is.null(na_action_name)) {
      arguments <- apply_na_action(name, arguments)
    } else {
      arguments$na.action <- na_action_name
    }
  }
  # location and init may be functions of the data.
  lapply(arguments, function(value) {
    if (is.function(value)) value(as.matrix(stats::na.omit(arguments[["X"]]))) else value
  })
}
