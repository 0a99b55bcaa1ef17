\name{spatialnppy-package}
\alias{spatialnppy-package}
\alias{spatialnppy}
\docType{package}
\title{SpatialNP's functions, computed by spatialnp_py}
\description{
  Multivariate sign and rank methods with the names, arguments and results of the
  package SpatialNP. They give its numbers wherever it is sound, and the value that
  the method defines where it is not, as with duplicate rows.

  The work is done by the Python package spatialnp_py. Before the first call, set
  the environment variable \env{RETICULATE_PYTHON} to the Python that has it.
}
\seealso{
  \code{\link{sr.loc.test}}, \code{\link{spatial.signs}},
  \code{\link{spatial.location}}, \code{\link{spatial.shape}}, \code{\link{SCov}},
  \code{\link{mvhuberM}}, \code{\link{use_spatialnppy}}
}
