# Finding the calls of some functions in a script's source. Evaluated after quarto.R.

# The parts of a file to parse separately, as data frames like read_document's.
read_code_sections <- function(path, is_document) {
  lines <- read_document(path)
  if (!is_document) {
    return(list(lines))
  }
  is_fence <- grepl("^[ >]*```", lines$text)
  sections <- split(lines, cumsum(is_fence))
  is_enabled_chunk <- function(section) {
    grepl("```+\\s*\\{[rR][ ,}]", section$text[[1]]) &&
      !any(grepl("^(.*```|#\\|).*\\beval\\s*[:=]\\s*(false|FALSE|F)\\b", section$text))
  }
  lapply(Filter(is_enabled_chunk, sections), function(section) section[-1, ])
}

# One list(code, statement, file, line, variable, is_repeated) for each call of
# `function_names`, in the order of evaluation. `code` is deparsed as in audit.R. Files
# that the script sources by a literal path are searched too.
list_call_sites <- function(path, function_names, is_document, ancestors = character()) {
  sites <- list()

  visit_block <- function(expressions, source_references, section, is_repeated) {
    for (i in seq_along(expressions)) {
      reference <- source_references[[i]]
      first_line <- section[reference[[1]], ]
      statement <- list(statement = paste(as.character(reference), collapse = "\n"), file = first_line$file, line = first_line$line)
      visit_expression(expressions[[i]], statement, section, is_repeated)
    }
  }

  visit_expression <- function(expression, statement, section, is_repeated, variable = "") {
    if (!is.call(expression)) {
      return()
    }
    name <- sub(".*::", "", deparse(expression[[1]])[[1]])
    arguments <- as.list(expression)[-1]
    if (name == "{") {
      return(visit_block(arguments, attr(expression, "srcref")[-1], section, is_repeated))
    }
    if (name %in% c("<-", "=", "<<-") && is.name(arguments[[1]])) {
      return(visit_expression(arguments[[2]], statement, section, is_repeated, as.character(arguments[[1]])))
    }
    if (name == "source" && length(arguments) && is.character(arguments[[1]])) {
      sourced_path <- arguments[[1]]
      if (utils::file_test("-f", sourced_path) && !sourced_path %in% ancestors) {
        sites <<- c(sites, list_call_sites(sourced_path, function_names, FALSE, c(ancestors, sourced_path)))
      }
    }
    repeats_arguments <- is_repeated || name %in% c("for", "while", "repeat", "function", "replicate")
    for (argument in Filter(is.call, arguments)) {
      visit_expression(argument, statement, section, repeats_arguments, if (name == "(") variable else "")
    }
    if (name %in% function_names) {
      code <- deparse(expression, width.cutoff = 200, nlines = 1)
      sites[[length(sites) + 1]] <<- c(statement, code = code, variable = variable, is_repeated = is_repeated)
    }
  }

  for (section in read_code_sections(path, is_document)) {
    # A part that does not parse did not run.
    expressions <- tryCatch(parse(text = section$text, keep.source = TRUE), error = function(condition) NULL)
    visit_block(expressions, attr(expressions, "srcref"), section, is_repeated = FALSE)
  }
  sites
}
