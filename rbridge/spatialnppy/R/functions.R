# The formal arguments of SpatialNP's functions, and the wrappers generated from them.

FORMALS_BY_FUNCTION <- local({
  convergence_formals <- alist(eps = 1e-06, maxiter = 100)
  iteration_formals <- c(alist(init = NULL, steps = Inf), convergence_formals)
  incomplete_formals <- c(alist(m = 10, init = NULL, steps = Inf, permute = TRUE), convergence_formals)
  centered_formals <- c(alist(fixed.loc = FALSE, location = NULL), iteration_formals)
  location_formals <- alist(init = NULL, shape = TRUE, steps = Inf, maxiter = 500, eps = 1e-06)
  resampling_formals <- alist(cond = FALSE, cond.n = 1000)
  build_formals <- function(..., dots = FALSE) {
    c(alist(X = ), ..., alist(na.action = na.fail), if (dots) alist(... = ))
  }

  list(
    to.shape = alist(M = , determ = NULL, trace = NULL, first = NULL),
    SCov = build_formals(alist(location = NULL)),
    SSCov = build_formals(),
    RCov = build_formals(),
    SRCov = build_formals(alist(location = NULL)),
    signs.shape = build_formals(centered_formals),
    signrank.shape = build_formals(centered_formals),
    symmsign.shape = build_formals(iteration_formals),
    symmsign.shape.inc = build_formals(incomplete_formals),
    rank.shape = build_formals(iteration_formals),
    spatial.shape = build_formals(
      alist(score = c("sign", "symmsign", "rank", "signrank")), centered_formals
    ),
    ae.spatial.median = build_formals(location_formals),
    ae.hl.estimate = build_formals(location_formals),
    spatial.location = build_formals(alist(score = c("sign", "signrank")), location_formals),
    mvhuberM = build_formals(alist(qg = 0.9), centered_formals),
    symmhuber = build_formals(alist(qg = 0.9), iteration_formals),
    symmhuber.inc = build_formals(alist(qg = 0.9), incomplete_formals),
    symm.mvtmle = build_formals(alist(nu = 1), iteration_formals),
    symm.mvtmle.inc = build_formals(alist(nu = 1), incomplete_formals),
    spatial.signs = build_formals(alist(center = TRUE, shape = TRUE), dots = TRUE),
    spatial.signrank = build_formals(alist(center = TRUE, shape = TRUE), dots = TRUE),
    spatial.rank = build_formals(alist(shape = TRUE), dots = TRUE),
    spatial.symmsign = build_formals(alist(shape = TRUE), dots = TRUE),
    sr.loc.test = build_formals(
      alist(Y = NULL, g = NULL, score = c("sign", "rank"), nullvalue = NULL),
      resampling_formals,
      dots = TRUE
    ),
    sr.indep.test = build_formals(
      alist(Y = NULL, g = NULL, score = c("sign", "symmsign", "rank"), regexp = FALSE),
      resampling_formals
    ),
    sr.sphere.test = build_formals(alist(score = c("sign", "symmsign"), shape = NULL))
  )
})

local(for (name in names(FORMALS_BY_FUNCTION)) {
  body <- bquote(run_in_python(.(name), match.call(), environment()))
  assign(name, as.function(c(FORMALS_BY_FUNCTION[[name]], body), topenv()), topenv())
})
