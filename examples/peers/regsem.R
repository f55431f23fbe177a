# regsem as a method: simstudy run STUDY --plugin examples/peers/regsem.R
# Settings such as `type: ridge`, `n.lambda: 20` or `jump: 0.02` go to regsem::cv_regsem(). It penalizes on the raw scale.
library(lavaan)

# regsem writes a loading or a path as `from -> to`, and an intercept as `1 -> y`.
regsem_names <- function(rows) {
  arrows <- ifelse(rows$op == "=~", paste(rows$lhs, "->", rows$rhs), paste(rows$rhs, "->", rows$lhs))
  ifelse(rows$op == "~~", paste(rows$lhs, "~~", rows$rhs), ifelse(rows$op == "~1", paste("1 ->", rows$lhs), arrows))
}

simstudy_method("regsem", rule = "nonzero", formula = "regsem::cv_regsem(), with λ by BIC",
  function(data, model, penalized, options, ...) {
    if (!is.null(options$group) || options$missing != "listwise") stop("regsem takes one group and complete cases.")
    start <- suppressWarnings(do.call("sem", c(list(model = model, data = data), options)))
    rows <- subset(lavaan::parTable(start), free > 0)
    parameters <- paste0(rows$lhs, rows$op, rows$rhs)
    known <- names(regsem::extractMatrices(start)$parameters)
    reversed <- match(paste(rows$rhs, "~~", rows$lhs), known)
    places <- ifelse(rows$op == "~~" & !is.na(reversed), reversed, match(regsem_names(rows), known))
    if (anyNA(places)) stop("This example takes no tied parameters.")
    path <- regsem::cv_regsem(start, pars_pen = places[parameters %in% penalized], verbose = FALSE, ...)
    fits <- subset(as.data.frame(path$fits), conv == 0)
    list(
      estimates = data.frame(parameter = parameters, estimate = as.numeric(path$final_pars)[places]),
      converged = nrow(fits) > 0,
      statistics = list(lambda = fits$lambda[which.min(fits$BIC)][1])
    )
  }
)
