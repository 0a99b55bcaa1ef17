# Reading a document as Quarto does before it hands the document to knitr.

INCLUDE_PATTERN <- "^\\s*\\{\\{<\\s*include\\s+[\"']?(.*?)[\"']?\\s*>\\}\\}\\s*$"
PROJECT_FILE_NAMES <- c("_quarto.yml", "_quarto.yaml")
DIRECTORY_FILE_NAMES <- c("_metadata.yml", "_metadata.yaml")

is_quarto_file <- function(path) grepl("[.]qmd$", path, ignore.case = TRUE)

# The directories from the project's root to `directory`; only `directory` outside a project.
list_project_directories <- function(directory) {
  directories <- normalizePath(directory)
  while (!any(file.exists(file.path(directories[[1]], PROJECT_FILE_NAMES)))) {
    parent <- dirname(directories[[1]])
    if (parent == directories[[1]]) {
      return(normalizePath(directory))
    }
    directories <- c(parent, directories)
  }
  directories
}

# A data frame of each line's `text`, `file` and `line` number, with includes expanded.
# An include's path is relative to the main document, or after a slash to the project.
read_document <- function(path, main_path = path, ancestors = character()) {
  if (!file.exists(path)) stop("the included file ", path, " does not exist", call. = FALSE)
  if (normalizePath(path) %in% ancestors) stop(path, " includes itself", call. = FALSE)
  text <- iconv(readLines(path, warn = FALSE), "UTF-8", "UTF-8", sub = "byte")
  lines <- data.frame(text = text, file = rep(basename(path), length(text)), line = seq_along(text))
  is_include <- is_quarto_file(main_path) & grepl(INCLUDE_PATTERN, text, perl = TRUE)
  expand_section <- function(section) {
    if (!is_include[[section$line[[1]]]]) {
      return(section)
    }
    target <- sub(INCLUDE_PATTERN, "\\1", section$text[[1]], perl = TRUE)
    directory <- dirname(main_path)
    if (startsWith(target, "/")) directory <- list_project_directories(directory)[[1]]
    included <- read_document(file.path(directory, target), main_path, c(ancestors, normalizePath(path)))
    rbind(included, section[-1, ])
  }
  do.call(rbind, c(list(lines[0, ]), lapply(split(lines, cumsum(is_include)), expand_section)))
}

# Whether each line is in a fenced block, its fences included.
find_fenced_lines <- function(text) {
  fences <- sub("^[ >]*(`{3,}).*|.*", "\\1", text)
  is_fenced <- logical(length(text))
  open_fence <- ""
  for (i in seq_along(text)) {
    is_fenced[[i]] <- nzchar(open_fence) || nzchar(fences[[i]])
    if (!nzchar(open_fence)) {
      open_fence <- fences[[i]]
    } else if (startsWith(fences[[i]], open_fence)) {
      open_fence <- ""
    }
  }
  is_fenced
}

# The YAML blocks of a document. Unlike a horizontal rule, `---` is then followed by a key.
read_metadata_blocks <- function(text) {
  text[find_fenced_lines(text)] <- ""
  delimiters <- grep("^(---|[.]{3})\\s*$", text)
  blocks <- list()
  while (length(delimiters) >= 2) {
    start <- delimiters[[1]]
    is_block <- (start == 1 || !nzchar(trimws(text[[start - 1]]))) && grepl("^(#|[\\w-]+:)", text[[start + 1]], perl = TRUE)
    if (is_block) blocks <- c(blocks, list(yaml::yaml.load(text[(start + 1):(delimiters[[2]] - 1)])))
    delimiters <- delimiters[-seq_len(1 + is_block)]
  }
  Filter(is.list, blocks)
}

read_metadata_files <- function(paths) {
  Filter(is.list, lapply(paths[file.exists(paths)], yaml::read_yaml))
}

# The metadata of the project, the directories and the document, which take precedence in
# that order. Each may name further files in `metadata-files`.
read_metadata <- function(path, text) {
  directories <- list_project_directories(dirname(path))
  add_included_files <- function(blocks, directory) {
    unlist(recursive = FALSE, lapply(blocks, function(block) {
      c(list(block), read_metadata_files(file.path(directory, block[["metadata-files"]])))
    }))
  }
  blocks <- add_included_files(read_metadata_files(file.path(directories[[1]], PROJECT_FILE_NAMES)), directories[[1]])
  if (length(blocks)) {
    for (directory in directories) blocks <- c(blocks, read_metadata_files(file.path(directory, DIRECTORY_FILE_NAMES)))
  }
  blocks <- c(blocks, add_included_files(read_metadata_blocks(text), dirname(path)))
  Reduce(utils::modifyList, lapply(blocks, flatten_execution_options), list())
}

# The options that decide what runs. They may stand at the top level, under `execute`,
# under the first output format, or among knitr's chunk options.
flatten_execution_options <- function(block) {
  get_member <- function(x, name) if (is.list(x)) x[[name]]
  first_format <- if (is.list(block[["format"]])) block[["format"]][[1]]
  options <- list(engine = block[["engine"]], directory = get_member(block[["project"]], "execute-dir"))
  if (isFALSE(block[["execute"]])) options$enabled <- FALSE
  for (scope in list(block, first_format)) {
    chunk_options <- get_member(get_member(scope, "knitr"), "opts_chunk")
    for (source in list(scope, get_member(scope, "execute"), chunk_options)) {
      for (name in c("eval", "error", "enabled")) {
        if (is.logical(get_member(source, name))) options[[name]] <- source[[name]]
      }
    }
  }
  Filter(Negate(is.null), options)
}

# Rewrite `{r} code` as knitr's `r code`, outside fenced blocks.
convert_inline_code <- function(text) {
  is_prose <- !find_fenced_lines(text)
  text[is_prose] <- gsub("(?<!`)`\\{r\\}[ \t]+", "`r ", text[is_prose], perl = TRUE)
  text
}
