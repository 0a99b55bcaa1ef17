# Run the examples in an installed package's help pages. Arguments: PACKAGE [PAGE ...].
local({
  package <- commandArgs(TRUE)[[1]]
  page_names <- commandArgs(TRUE)[-1]
  suppressPackageStartupMessages(library(package, character.only = TRUE))
  pages <- tools::Rd_db(package)
  names(pages) <- sub("[.]Rd$", "", basename(names(pages)))
  if (length(page_names) == 0) page_names <- names(pages)
  unknown_names <- setdiff(page_names, names(pages))
  if (length(unknown_names)) {
    stop(package, " has no help page ", unknown_names[[1]], ". Its pages are: ", toString(names(pages)), call. = FALSE)
  }
  setwd(tempdir())
  grDevices::pdf(NULL)
  sink(nullfile())
  exit_status <- 0
  for (page_name in page_names) {
    example_path <- tempfile()
    tools::Rd2ex(pages[[page_name]], example_path)
    if (!file.exists(example_path)) next # the page has no examples
    options(rbridge.help_page = paste0("?", page_name))
    set.seed(1)
    result <- try(source(example_path, print.eval = TRUE))
    if (inherits(result, "try-error")) exit_status <- 1
  }
  quit(status = exit_status)
})
