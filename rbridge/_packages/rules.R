# Return `result` with its numbers replaced by those in `reference`, recursively.
# Classes, names and other attributes are kept, so R's methods still apply to it.
substitute_reference <- function(result, reference) {
  if (!is.list(reference) || is.data.frame(reference)) {
    result[] <- reference
    return(result)
  }
  if (isS4(result)) {
    for (name in names(reference)) {
      methods::slot(result, name) <- substitute_reference(methods::slot(result, name), reference[[name]])
    }
    return(result)
  }
  keys <- if (is.null(names(reference))) seq_along(reference) else names(reference)
  for (key in keys) {
    if (is.numeric(reference[[key]]) || is.list(reference[[key]])) {
      result[[key]] <- substitute_reference(result[[key]], reference[[key]])
    }
  }
  result
}
