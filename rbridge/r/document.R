# Run the R code of an R Markdown or Quarto file as rendering would, and discard the output.
local(envir = new.env(parent = baseenv()), {
  path <- commandArgs(TRUE)[[1]]
  if (!requireNamespace("knitr", quietly = TRUE)) {
    stop("Reading R Markdown or Quarto requires knitr: install.packages('knitr')", call. = FALSE)
  }
  source(file.path(Sys.getenv("RBRIDGE_AUDIT_PACKAGE_DIRECTORY"), "r", "quarto.R"), local = TRUE)
  text <- read_document(path)$text
  parameters <- knitr::knit_params(text)
  if (length(parameters)) assign("params", lapply(parameters, `[[`, "value"), globalenv())

  settings <- list()
  if (is_quarto_file(path)) {
    settings <- read_metadata(path, text)
    text <- convert_inline_code(text)
  }
  if (isFALSE(settings$enabled) || identical(settings$engine, "markdown")) quit()
  setwd(dirname(path))
  if (identical(settings$directory, "project")) setwd(list_project_directories(".")[[1]])

  knitr::opts_chunk$set(eval = !isFALSE(settings$eval), error = isTRUE(settings$error))
  knitr::opts_hooks$set(engine = function(options) {
    if (tolower(options$engine) != "r") options$eval <- FALSE
    options$cache <- FALSE # a cached chunk would make no calls
    options$fig.path <- file.path(tempdir(), "figure-")
    options
  })
  if (is_quarto_file(path)) {
    knitr::pat_md()
    knitr::render_markdown()
    invisible(knitr::knit(text = text, quiet = TRUE, envir = globalenv()))
  } else { # from the file, so that knitr::current_input() works
    invisible(knitr::knit(path, tempfile(), quiet = TRUE, envir = globalenv(), encoding = "UTF-8"))
  }
})
