# lessSEM's lasso as a method: simstudy run STUDY --plugin examples/peers/lessSEM.R
# Settings such as `lambdas: [[0.2, 0.1, 0.05]]` go to lessSEM::lasso(). It penalizes on the raw scale.
library(lavaan)

simstudy_method("lesssem_lasso", rule = "nonzero", formula = "lessSEM::lasso(), with λ by BIC",
  function(data, model, penalized, options, lambdas = NULL, nLambdas = 40, ...) {
    if (!is.null(options$group)) stop("This example takes one group.")
    unfitted <- do.call("sem", c(list(model = model, data = data, do.fit = FALSE), options))
    rows <- subset(lavaan::parTable(unfitted), free > 0)
    parameters <- paste0(rows$lhs, rows$op, rows$rhs)
    labels <- ifelse(rows$label == "", parameters, rows$label)
    path <- lessSEM::lasso(unfitted, regularized = unique(labels[parameters %in% penalized]),
                           lambdas = lambdas, nLambdas = if (is.null(lambdas)) nLambdas, ...)
    best <- which.min(lessSEM::fitIndices(path)$BIC)
    list(
      estimates = data.frame(parameter = parameters, estimate = unlist(path@parameters[best, labels])),
      converged = path@fits$convergence[best],
      statistics = list(lambda = path@fits$lambda[best])
    )
  }
)
