# Conversion of an audited call's arguments to values that do not depend on the script's
# environment. Sourced by audit.R. An error here is the reason that the call is not checked.

is_fitted_model <- function(value) {
  inherits(value, c("mvl1lm", "mvloc", "mvcloc", "mvPCA", "ICS", "ics"))
}

# The name of the function that `call` calls, without "package::".
get_function_name <- function(call) sub(".*::", "", deparse(call[[1]])[[1]])

MAX_CODE_LINE_COUNT <- 3
# A wider data frame is not recorded whole with each formula that uses it.
MAX_TABLE_COLUMN_COUNT <- 100

# The code that computed `value`, whether it uses variables, and the names of a vector.
describe_origin <- function(expression, value) {
  code <- ""
  if (is.language(expression) || (is.atomic(expression) && length(expression) == 1)) {
    code <- paste(trimws(deparse(expression, width.cutoff = 500, nlines = MAX_CODE_LINE_COUNT)), collapse = " ")
  }
  origin <- list(code = code, has_variables = is.language(expression) && length(all.vars(expression)) > 0)
  if (is.atomic(value) && !is.null(names(value))) origin$labels <- as.list(names(value))
  is_list_call <- is.call(expression) && identical(expression[[1]], quote(list))
  if (is.list(value) && !is.data.frame(value) && !is_fitted_model(value)) {
    origin$members <- sapply(setdiff(names(value), ""), simplify = FALSE, function(name) {
      member <- if (is_list_call) expression[[name]] else if (nzchar(code)) call("$", expression, as.name(name))
      describe_origin(member, value[[name]])
    })
  }
  origin
}

describe_argument_origins <- function(frame, arguments) {
  dots <- get_dot_expressions(frame)
  sapply(setdiff(names(arguments), ""), simplify = FALSE, function(name) {
    expression <- if (name %in% names(dots)) dots[[name]] else eval(call("substitute", as.name(name)), frame)
    describe_origin(expression, arguments[[name]])
  })
}

# Return the record's fields `arguments` and `origins`, and any of `r_computed` and `ignored`.
make_call_portable <- function(package, name, arguments, frame, fitted_models) {
  portable <- list(arguments = arguments, origins = describe_argument_origins(frame, arguments))
  if (name %in% c("ICS", "ics", "ics2")) portable <- evaluate_custom_scatters(portable, name)
  if (inherits(arguments[["formula"]], "formula")) portable <- make_formula_portable(portable, frame)
  if (inherits(arguments[["object"]], "mvl1lm") && !is.null(arguments[["newdata"]])) {
    predictor_formula <- stats::formula(stats::delete.response(arguments$object$terms))
    extracted <- extract_formula_variables(predictor_formula, arguments$newdata)
    if (extracted$has_derived_variables) {
      portable$arguments$newdata <- extracted$variables
      portable$origins$newdata <- list(code = "", has_variables = TRUE, members = extracted$origins)
    }
  }
  portable$arguments <- make_arguments_portable(package, name, portable$arguments, fitted_models)
  portable
}

# Replace each scatter function that Python lacks with its value on the data. For an affine
# equivariant scatter, the invariant coordinates stay the same.
evaluate_custom_scatters <- function(portable, name) {
  arguments <- portable$arguments
  for (parameter in c("S1", "S2")) {
    scatter <- arguments[[parameter]]
    if (!is.function(scatter) || !is.null(find_qualified_name(scatter))) next
    options_parameter <- paste0(parameter, if (name == "ICS") "_args" else "args")
    X <- as.matrix(stats::na.omit(arguments$X))
    utils::capture.output(value <- suppressMessages(suppressWarnings(
      do.call(scatter, c(list(X), arguments[[options_parameter]]))
    )))
    if (is.list(value)) value <- list(location = value[[1]], scatter = value[[2]])
    origins <- portable$origins
    code <- sprintf("%s, evaluated on %s", origins[[parameter]]$code, origins$X$code)
    portable$origins[[parameter]] <- list(code = code, has_variables = TRUE)
    portable$arguments[[parameter]] <- value
    portable$arguments[[options_parameter]] <- NULL
    portable$r_computed <- c(portable$r_computed, list(parameter))
  }
  portable
}

# Return `value` as it would be with na.omit, where the fit used na.exclude.
make_result_portable <- function(name, value, frame) {
  if (inherits(value, "mvl1lm") && inherits(value$na.action, "exclude")) {
    class(value$na.action) <- "omit"
  }
  if (name %in% c("residuals", "fitted") && inherits(frame$object, "mvl1lm")) {
    excluded_rows <- frame$object$na.action
    if (inherits(excluded_rows, "exclude")) value <- as.matrix(value)[-excluded_rows, , drop = FALSE]
  }
  value
}

make_arguments_portable <- function(package, name, arguments, fitted_models) {
  if (package == "SpatialNP") {
    return(convert_arguments_to_values(name, arguments))
  }
  if (!is.null(arguments[["na.action"]])) {
    na_action <- arguments[["na.action"]]
    arguments$na.action <- get_na_action_name(na_action)
    is_harmless <- identical(match.fun(na_action), stats::na.pass) &&
      (name == "predict" || !anyNA(arguments, recursive = TRUE))
    if (is.null(arguments[["na.action"]]) && !is_harmless) {
      stop("its na.action is none of na.fail, na.omit and na.exclude")
    }
  }
  lapply(arguments, make_value_portable, fitted_models)
}

PYTHON_FUNCTION_NAMES <- strsplit(Sys.getenv("RBRIDGE_AUDIT_PYTHON_FUNCTIONS"), " ")[[1]]

# "package::name" if Python has a counterpart of the function `f`, and otherwise NULL.
find_qualified_name <- function(f) {
  is_same_function <- function(qualified_name) {
    package <- sub("::.*", "", qualified_name)
    isNamespaceLoaded(package) &&
      identical(f, get0(sub(".*::", "", qualified_name), asNamespace(package), inherits = FALSE))
  }
  Find(is_same_function, PYTHON_FUNCTION_NAMES)
}

# Replace fitted models and known functions with references, which _records.py resolves.
make_value_portable <- function(value, fitted_models) {
  if (is_fitted_model(value)) {
    index <- Position(function(model) identical(model, value), fitted_models, right = TRUE)
    if (is.na(index)) stop("a fitted model was modified, or created outside the script")
    return(list(rbridge.result = names(fitted_models)[[index]]))
  }
  if (is.function(value)) {
    qualified_name <- find_qualified_name(value)
    if (is.null(qualified_name)) stop("one is an R function that Python lacks")
    return(list(rbridge.function = qualified_name))
  }
  if (is.list(value) && !is.object(value)) {
    return(lapply(value, make_value_portable, fitted_models))
  }
  value
}

# The functions that Python evaluates in a formula. R evaluates subscripts and tables.
PYTHON_FORMULA_FUNCTIONS <- setdiff(
  c("~", "cbind", "offset", strsplit(Sys.getenv("RBRIDGE_AUDIT_FORMULA_FUNCTIONS"), " ")[[1]]),
  c("[", "as.matrix")
)

# Whether R's locale sorts these strings differently from Python, which uses code points.
has_locale_dependent_order <- function(strings) {
  is.unsorted(order(sort(unique(strings)), method = "radix"))
}

# Replace each subexpression that only R can evaluate with a variable. Returns
# list(formula, variables, origins, has_derived_variables). A value without `row_count` rows,
# such as a spline's knots, is inlined.
extract_formula_variables <- function(formula, data, row_count = NULL) {
  variables <- list()
  origins <- list()
  generated_names <- character() # by the code of the subexpression
  has_converted_dates <- FALSE

  get_generated_name <- function(expression) {
    code <- paste(deparse(expression), collapse = " ")
    if (is.na(generated_names[code])) {
      identifier <- gsub("^_|_$", "", gsub("\\W+", "_", deparse(expression, nlines = 1)))
      unique_names <- make.unique(c(all.vars(formula), generated_names, identifier), "_")
      generated_names[[code]] <<- utils::tail(unique_names, 1)
    }
    generated_names[[code]]
  }

  rewrite_expression <- function(expression) {
    if (is.call(expression) && get_function_name(expression) %in% PYTHON_FORMULA_FUNCTIONS) {
      return(as.call(c(expression[[1]], lapply(as.list(expression)[-1], rewrite_expression))))
    }
    value <- eval(expression, data, environment(formula))
    is_pi <- identical(expression, quote(pi)) && identical(value, pi)
    if (!is.language(expression) || is.function(value) || is_pi) {
      return(expression)
    }
    if (!is.null(row_count) && NROW(value) != row_count) {
      return(unname(value))
    }
    if (!is.null(attr(value, "contrasts"))) stop("a factor has contrasts of its own")
    if (inherits(value, c("Date", "POSIXct", "difftime"))) {
      value <- as.numeric(value)
      has_converted_dates <<- TRUE
    }
    if (is.character(value) && has_locale_dependent_order(value)) value <- factor(value)
    name <- if (is.name(expression)) as.character(expression) else get_generated_name(expression)
    variables[[name]] <<- value
    origins[[name]] <<- describe_origin(expression, value)
    as.name(name)
  }

  rewritten_formula <- rewrite_expression(formula)
  list(
    formula = rewritten_formula,
    variables = variables,
    origins = origins,
    has_derived_variables = has_converted_dates || length(generated_names) > 0
  )
}

# Numbers get 15 significant digits where that is exact, as for 0.1, and otherwise 17.
format_formula <- function(formula) {
  text <- paste(deparse(formula, width.cutoff = 500, control = "digits17"), collapse = " ")
  long_numbers <- gregexpr("\\b\\d+\\.\\d{10,}(?![\\de])", text, perl = TRUE)
  regmatches(text, long_numbers) <- lapply(regmatches(text, long_numbers), function(long_form) {
    short_form <- sprintf("%.15g", as.numeric(long_form))
    ifelse(as.numeric(short_form) == as.numeric(long_form), short_form, long_form)
  })
  text
}

# The origin of a formula's variables. If some are columns of the data frame `data`, it also
# has `table`, the frame's vectors and factors, and `columns`, the names of those variables.
describe_formula_origin <- function(extracted, data, data_code) {
  origin <- list(code = c(data_code, "")[[1]], has_variables = TRUE, members = extracted$origins)
  if (is.data.frame(data) && ncol(data) <= MAX_TABLE_COLUMN_COUNT && !anyDuplicated(names(data))) {
    is_plain <- function(x) is.null(dim(x)) && (is.factor(x) || (is.atomic(x) && !is.object(x)))
    table <- Filter(is_plain, as.data.frame(data))
    is_column <- function(name) identical(extracted$variables[[name]], table[[name]])
    origin$columns <- as.list(Filter(is_column, names(extracted$variables)))
    if (length(origin$columns)) origin$table <- table
  }
  origin
}

# A method without the parameter `data` reads the formula's environment. Whether that
# happened, and gave other values than `data` has.
is_data_overridden <- function(formula, data, frame) {
  if (is.null(data) || exists("data", frame, inherits = FALSE)) {
    return(FALSE)
  }
  variables <- mget(all.vars(formula), environment(formula), ifnotfound = list(NULL), inherits = TRUE)
  shared_names <- intersect(names(variables), names(data))
  is_defined <- !vapply(variables[shared_names], function(x) is.null(x) || is.function(x), NA)
  all(is_defined) && !all(vapply(shared_names, function(name) identical(variables[[name]], data[[name]]), NA))
}

# Return `portable` with the formula as text, its variables as `data`, and `subset` evaluated.
make_formula_portable <- function(portable, frame) {
  arguments <- portable$arguments
  data <- arguments[["data"]]
  formula_environment <- environment(arguments$formula)
  if (is_data_overridden(arguments$formula, data, frame)) {
    data <- NULL
    portable$ignored <- list("data")
  }
  formula <- stats::formula(stats::terms(arguments$formula, data = data)) # expands a dot
  row_count <- NROW(eval(formula[[2]], data, formula_environment))
  extracted <- extract_formula_variables(formula, data, row_count)
  formula <- extracted$formula
  right_side <- formula[[3]]
  if (is.call(right_side) && deparse(right_side[[1]]) %in% c("<", ">", "<=", ">=", "==", "!=")) {
    formula[[3]] <- call("I", right_side)
  }
  arguments$formula <- format_formula(formula)
  arguments$data <- extracted$variables
  if (exists("subset", frame, inherits = FALSE) && !eval(quote(missing(subset)), frame)) {
    subset_expression <- eval(quote(substitute(subset)), frame)
    arguments$subset <- eval(subset_expression, data, formula_environment)
    portable$origins$subset <- describe_origin(subset_expression, arguments$subset)
  }
  portable$origins$data <- describe_formula_origin(extracted, data, portable$origins[["data"]]$code)
  portable$arguments <- arguments
  portable
}
