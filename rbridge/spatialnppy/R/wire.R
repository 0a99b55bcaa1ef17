# The wire format: an R value as nested lists of raw vectors. Each node is
# list(type name, payload, attribute names, attribute nodes). Every version of rpy2 and
# reticulate transfers those unchanged, which is not true of NA, attributes, strings or
# matrices. The Python side is rbridge/_convert.py.

BYTES_PER_ELEMENT <- c(logical = 4, integer = 4, double = 8, complex = 16, raw = 1)

# NUL-terminated UTF-8.
encode_strings <- function(strings) {
  writeBin(enc2utf8(as.character(strings)), raw(), useBytes = TRUE)
}

decode_strings <- function(bytes) {
  strings <- readBin(bytes, "character", sum(bytes == 0))
  Encoding(strings) <- "UTF-8"
  strings
}

encode_value <- function(value) {
  type <- typeof(value)
  value_attributes <- attributes(value)
  if (type %in% c(names(BYTES_PER_ELEMENT), "character", "list", "NULL")) {
    attributes(value) <- NULL
  } else {
    # Python reads an S4 object's slots, but only the class of a function or a call.
    if (type != "S4") value_attributes <- list(class = class(value))
    type <- "opaque"
  }
  payload <- switch(type,
    "NULL" = list(),
    list = lapply(value, encode_value),
    character = list(encode_strings(value), as.raw(is.na(value))),
    opaque = serialize(value, NULL),
    writeBin(value, raw())
  )
  list(
    encode_strings(type),
    payload,
    encode_strings(names(value_attributes)),
    lapply(unname(value_attributes), encode_value)
  )
}

decode_value <- function(node) {
  type <- decode_strings(node[[1]])
  payload <- node[[2]]
  if (type == "opaque") {
    return(unserialize(payload))
  }
  if (type == "function") {
    return(eval(build_function_reference(decode_strings(payload)), globalenv()))
  }
  if (type == "formula") {
    variables <- list2env(decode_value(payload[[2]]), parent = globalenv())
    return(stats::as.formula(decode_strings(payload[[1]]), variables))
  }
  value <- switch(type,
    "NULL" = NULL,
    list = lapply(payload, decode_value),
    character = replace(decode_strings(payload[[1]]), as.logical(payload[[2]]), NA),
    readBin(payload, type, length(payload) / BYTES_PER_ELEMENT[[type]])
  )
  attribute_nodes <- node[[4]]
  if (length(attribute_nodes)) {
    value_attributes <- lapply(attribute_nodes, decode_value)
    names(value_attributes) <- decode_strings(node[[3]])
    attributes(value) <- value_attributes
  }
  value
}

# "name" or "package::name" as a language object. Nothing is parsed, so `name` cannot inject code.
build_function_reference <- function(name) {
  symbols <- lapply(strsplit(name, "::", fixed = TRUE)[[1]], as.name)
  if (length(symbols) == 2) as.call(c(as.name("::"), symbols)) else as.name(name)
}
