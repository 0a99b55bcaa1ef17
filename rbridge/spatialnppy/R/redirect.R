# Redirecting SpatialNP's functions to this package, and warning when they are not redirected.

# `originals` holds SpatialNP's functions while they are redirected. `is_loading` is TRUE
# while use_spatialnppy() loads SpatialNP.
redirect_state <- new.env()

is_redirected <- function() !is.null(redirect_state$originals)

use_spatialnppy <- function(use = TRUE) {
  if (!isTRUE(use) && !isFALSE(use)) {
    stop("use must be TRUE or FALSE; got ", deparse(use, nlines = 1))
  }
  was_redirected <- is_redirected()
  wrappers <- mget(names(FORMALS_BY_FUNCTION), topenv())
  if (use && !was_redirected) {
    import_python_plugin() # fail before any binding changes
    redirect_state$is_loading <- TRUE
    on.exit(redirect_state$is_loading <- FALSE)
    if (!requireNamespace("SpatialNP", quietly = TRUE)) {
      stop("SpatialNP is not installed, so there is nothing to redirect. library(spatialnppy) is sufficient.")
    }
    namespace <- asNamespace("SpatialNP")
    redirect_state$originals <- mget(intersect(names(wrappers), names(namespace)), namespace)
    replace_functions(redirect_state$originals, wrappers)
  } else if (!use && was_redirected) {
    replace_functions(wrappers, redirect_state$originals)
    redirect_state$originals <- NULL
  }
  invisible(was_redirected)
}

# A redirected call may be deep inside another package, so say once for each defect of
# SpatialNP that its absence can change a result.
report_defects <- function(name, defects) {
  for (defect in setdiff(defects, redirect_state$reported_defects)) {
    redirect_state$reported_defects <- c(redirect_state$reported_defects, defect)
    message("spatialnppy: the result of ", name, " can differ from SpatialNP's, which has a defect here (", defect, ")")
  }
}

# Importing or attaching copies a binding, so SpatialNP's functions can be in all of these.
list_spatialnp_environments <- function() {
  importers <- Filter(
    function(package) "SpatialNP" %in% names(getNamespaceImports(package)),
    loadedNamespaces()
  )
  import_environments <- lapply(importers, function(package) parent.env(asNamespace(package)))
  attached_names <- intersect(search(), paste0("package:", c("SpatialNP", importers)))
  c(asNamespace("SpatialNP"), import_environments, lapply(attached_names, as.environment))
}

replace_functions <- function(old_functions, new_functions) {
  for (env in list_spatialnp_environments()) {
    for (name in intersect(names(old_functions), names(env))) {
      if (identical(env[[name]], old_functions[[name]])) {
        is_locked <- bindingIsLocked(name, env)
        if (is_locked) unlockBinding(name, env)
        assign(name, new_functions[[name]], env)
        if (is_locked) lockBinding(name, env)
      }
    }
  }
}

is_attached <- function() "package:spatialnppy" %in% search()

# The hook for attaching `package`.
warn_if_masked <- function(package, ...) {
  search_name <- paste0("package:", package)
  if (!is_attached() || match(search_name, search()) >= match("package:spatialnppy", search())) {
    return(invisible())
  }
  exports <- as.environment(search_name)
  masked_names <- Filter(
    function(name) !identical(exports[[name]], topenv()[[name]]),
    intersect(names(FORMALS_BY_FUNCTION), names(exports))
  )
  if (length(masked_names) == 0) {
    return(invisible())
  }
  name_list <- toString(utils::head(masked_names, 3))
  if (length(masked_names) > 3) name_list <- paste(name_list, "and more")
  advice <- if (package == "SpatialNP") "Call use_spatialnppy()" else "Write spatialnppy::"
  warning(
    package, " now masks spatialnppy's ", name_list, ". ", advice, " to get spatialnppy's results.",
    call. = FALSE
  )
}

NOT_REDIRECTED_MESSAGE <- paste(
  "SpatialNP is loaded. SpatialNP:: and the packages that import it, such as MNM,",
  "run on spatialnppy only after use_spatialnppy()."
)

# The hook for loading SpatialNP.
warn_if_not_redirected <- function(...) {
  if (is_attached() && !isTRUE(redirect_state$is_loading)) warning(NOT_REDIRECTED_MESSAGE, call. = FALSE)
}

.onLoad <- function(libname, pkgname) {
  setHook(packageEvent("SpatialNP", "onLoad"), warn_if_not_redirected)
  # R has no hook for attaching an arbitrary package, so set one for each installed package.
  for (package in setdiff(list.files(.libPaths()), pkgname)) {
    setHook(packageEvent(package, "attach"), warn_if_masked)
  }
}

.onAttach <- function(libname, pkgname) {
  if (isNamespaceLoaded("SpatialNP") && !is_redirected()) {
    packageStartupMessage(NOT_REDIRECTED_MESSAGE)
  }
}

.onUnload <- function(libpath) use_spatialnppy(FALSE)
