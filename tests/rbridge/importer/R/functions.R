spread <- function(X) RCov(X)

SCov <- function(X) "its own"
