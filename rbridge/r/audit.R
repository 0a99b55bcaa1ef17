# A start-up profile that records the script's calls to the four packages, one file for
# each call. It instruments functions and methods in each namespace as that loads, so
# library(), :: and other packages' imports all get the instrumented versions.
#
# rbridge/_records.py reads these fields of a record:
#   id, package, name, code, help_page
#   calling_function  the package function that made the call, or "" for the script
#   should_replay     if TRUE, also origins, and arguments or argument_error
#   origins           by argument, what portable.R's describe_origin returns
#   unevaluable       the names of the arguments whose evaluation raises an error
#   ignored           the names of other arguments that the function does not read
#   r_computed        the names of the scatter functions that were replaced with values
#   row_order         the shuffle that an incomplete estimator will draw
#   value, error, warnings, interrupted

# The parent is the base environment, so that the script's own definitions mask nothing.
local(envir = new.env(parent = baseenv()), {
  record_directory <- Sys.getenv("RBRIDGE_AUDIT_RECORD_DIRECTORY")
  include_inner_calls <- as.logical(Sys.getenv("RBRIDGE_AUDIT_INCLUDE_INNER_CALLS"))
  package_directory <- Sys.getenv("RBRIDGE_AUDIT_PACKAGE_DIRECTORY")
  audited_packages <- c("SpatialNP", "MNM", "ICSNP", "ICS")
  source(file.path(package_directory, "spatialnppy", "R", "arguments.R"), local = TRUE)
  source(file.path(package_directory, "r", "portable.R"), local = TRUE)
  call_count <- 0
  call_stack <- character() # the package of each active call, named by its function
  fitted_models <- list() # by record id; a later call may take one as an argument

  # Evaluate `expression`, and then restore the state of the random number generator.
  evaluate_preserving_seed <- function(expression) {
    if (!exists(".Random.seed", globalenv())) stats::runif(1)
    seed <- get(".Random.seed", globalenv())
    on.exit(assign(".Random.seed", seed, globalenv()))
    expression
  }

  # Evaluate `expression` with package::name pushed onto call_stack.
  evaluate_in_call <- function(package, name, expression) {
    previous_stack <- call_stack
    on.exit(call_stack <<- previous_stack)
    call_stack <<- c(call_stack, stats::setNames(package, name))
    expression
  }

  # The outermost package function that led to `call`, or "" if the script made the call.
  find_calling_function <- function(name, call, caller_frame) {
    if (length(call_stack)) {
      return(names(call_stack)[[1]])
    }
    namespace <- topenv(caller_frame)
    # A function that the script passed to lapply or similar counts as the script's call.
    is_called_by_name <- !is.function(call[[1]]) && startsWith(get_function_name(call), name)
    if (!isNamespace(namespace) || isBaseNamespace(namespace) || !is_called_by_name) {
      return("")
    }
    is_in_namespace <- vapply(sys.frames(), function(frame) identical(topenv(frame), namespace), NA)
    outermost <- sys.calls()[[which(is_in_namespace)[[1]]]][[1]]
    if (is.function(outermost)) environmentName(namespace) else deparse(outermost, nlines = 1)
  }

  should_record <- function(package) {
    if (length(call_stack) == 0) {
      return(TRUE)
    }
    include_inner_calls && call_stack[[length(call_stack)]] != package
  }

  # The function may never evaluate the argument, and then the script must not fail.
  UNEVALUABLE_CLASS <- "rbridge_unevaluable"
  evaluate_or_mark <- function(symbol, frame) {
    tryCatch(eval(symbol, frame), error = function(condition) structure(list(), class = UNEVALUABLE_CLASS))
  }

  record_arguments <- function(record, package, name, frame, formals) {
    # `subset` can only be evaluated within the data, which portable.R does.
    arguments <- get_supplied_arguments(frame, formals[names(formals) != "subset"], evaluate_or_mark)
    is_unevaluable <- vapply(arguments, inherits, NA, UNEVALUABLE_CLASS)
    if (any(is_unevaluable)) record$unevaluable <- as.list(names(which(is_unevaluable)))
    arguments <- arguments[!is_unevaluable]
    tryCatch(
      {
        portable <- evaluate_preserving_seed(
          evaluate_in_call(package, name, make_call_portable(package, name, arguments, frame, fitted_models))
        )
        list2env(portable, record)
      },
      error = function(condition) record$argument_error <- conditionMessage(condition)
    )
    if (endsWith(name, ".inc") && is.null(record$argument_error) && !isFALSE(arguments$permute)) {
      row_count <- NROW(stats::na.omit(record$arguments$X))
      record$row_order <- evaluate_preserving_seed(sample(row_count))
    }
  }

  # Return the call's record, or NULL if the call is an internal step of another.
  start_record <- function(package, name, call, frame, formals, caller_frame) {
    if (!should_record(package)) {
      return(NULL)
    }
    record <- new.env(parent = emptyenv())
    record$calling_function <- find_calling_function(name, call, caller_frame)
    record$should_replay <- include_inner_calls || record$calling_function == ""
    # Before the id is assigned: calls inside the arguments must be replayed first.
    if (record$should_replay) record_arguments(record, package, name, frame, formals)
    # do.call, lapply and method dispatch hide the name that the script used.
    if (!is.call(call[[1]])) call[[1]] <- as.name(name)
    call_count <<- call_count + 1
    record$id <- sprintf("%09d-%d", call_count, Sys.getpid())
    record$package <- package
    record$name <- name
    record$code <- deparse(call, width.cutoff = 200, nlines = 1)
    record$help_page <- getOption("rbridge.help_page", "")
    save_record(record) # the call may never return
    record
  }

  # The rename is atomic, so a killed script leaves no partial record.
  save_record <- function(record) {
    temporary_path <- file.path(record_directory, record$id)
    saveRDS(as.list(record), temporary_path, compress = FALSE)
    file.rename(temporary_path, paste0(temporary_path, ".rds"))
  }

  # Evaluate `expression`, and record its warnings and error without handling them.
  record_conditions <- function(record, expression) {
    if (is.null(record)) {
      return(expression)
    }
    withCallingHandlers(
      expression,
      warning = function(condition) {
        # R warns when it evaluates an argument again that evaluate_or_mark interrupted.
        restart_message <- gettext("restarting interrupted promise evaluation", domain = "R")
        if (length(record$unevaluable) && conditionMessage(condition) == restart_message) {
          invokeRestart("muffleWarning")
        }
        record$warnings <- union(record$warnings, conditionMessage(condition))
      },
      error = function(condition) record$error <- conditionMessage(condition)
    )
  }

  # `value` is the record itself if the function exited without returning.
  finish_record <- function(record, value, frame) {
    if (is.null(record)) {
      return()
    }
    if (identical(value, record)) {
      record$interrupted <- is.null(record$error)
    } else if (record$should_replay) {
      record$value <- list(make_result_portable(record$name, value, frame))
      if (is_fitted_model(value) && record$name != "summary") fitted_models[[record$id]] <<- value
    }
    save_record(record)
  }

  # The body is still evaluated in the function's own frame, so that substitute(),
  # missing(), match.call() and parent.frame() are unaffected.
  instrument_function <- function(f, package, name) {
    body(f) <- bquote({
      .audit <- .(start_record)(.(package), .(name), sys.call(), environment(), formals(), parent.frame())
      on.exit(.(finish_record)(.audit, returnValue(.audit), environment()))
      .(evaluate_in_call)(.(package), .(name), .(record_conditions)(.audit, .(body(f))))
    })
    f
  }

  # Instrument the namespace's function `binding`, whose calls are recorded as `name`.
  instrument_binding <- function(package, binding, name) {
    namespace <- asNamespace(package)
    f <- instrument_function(namespace[[binding]], package, name)
    unlockBinding(binding, namespace)
    assign(binding, f, namespace)
    lockBinding(binding, namespace)
    f
  }

  instrument_s4_methods <- function(package) {
    namespace <- asNamespace(package)
    # The method tables have names such as ".__T__summary:base".
    table_names <- ls(namespace, all.names = TRUE, pattern = "^[.]__T__")
    for (table_name in setdiff(table_names, ".__T__show:methods")) {
      table <- namespace[[table_name]]
      generic <- sub("^[.]__T__(.*):.*", "\\1", table_name)
      package_methods <- Filter(function(f) identical(environment(f), namespace), as.list(table))
      for (signature in names(package_methods)) {
        f <- instrument_function(table[[signature]]@.Data, package, generic)
        table[[signature]]@.Data <- f # library() reads the table again
        methods::setMethod(namespace[[generic]], table[[signature]]@defined, f, where = new.env())
      }
    }
  }

  # print and show are skipped: they only display a result that is already checked.
  instrument_package <- function(package, ...) {
    namespace <- asNamespace(package)
    s3_methods <- unique(getNamespaceInfo(namespace, "S3methods")[, 1:3, drop = FALSE])
    generics <- s3_methods[, 1]
    classes <- s3_methods[, 2]
    bindings <- s3_methods[, 3]
    for (i in which(generics != "print")) {
      method <- instrument_binding(package, bindings[[i]], generics[[i]])
      registerS3method(generics[[i]], classes[[i]], method, namespace)
    }
    for (name in setdiff(getNamespaceExports(namespace), c(generics, bindings))) {
      f <- namespace[[name]]
      if (is.function(f) && !isS4(f)) instrument_binding(package, name, name)
    }
    instrument_s4_methods(package)
  }

  for (package in audited_packages) setHook(packageEvent(package, "onLoad"), instrument_package)
})

# R loaded this file instead of the user's profile, so load that too.
local({
  profiles <- c(Sys.getenv("RBRIDGE_AUDIT_USER_PROFILE"), ".Rprofile", "~/.Rprofile")
  profiles <- profiles[file.exists(profiles)]
  if (length(profiles)) source(profiles[[1]])
})
