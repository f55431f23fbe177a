# lavaan as a method: simstudy run STUDY --plugin examples/peers/lavaan.R
# It names the settings that it passes on, since lavaan runs the text of some others, such as `constraints`, as R code.
library(lavaan)

simstudy_method("lavaan_ml", rule = "wald", formula = "lavaan::sem()",
  function(data, model, options, estimator = NULL, missing = NULL, information = NULL, se = NULL, bootstrap = NULL) {
    settings <- list(estimator = estimator, missing = missing, information = information, se = se, bootstrap = bootstrap)
    fit <- do.call("sem", c(list(model = model, data = data), modifyList(options, Filter(Negate(is.null), settings))))
    p <- parameterEstimates(fit)
    estimates <- data.frame(parameter = paste0(p$lhs, p$op, p$rhs), estimate = p$est)
    estimates$group <- p$group
    estimates$se <- p$se
    estimates$lower <- p$ci.lower
    estimates$upper <- p$ci.upper
    list(estimates = estimates, converged = lavInspect(fit, "converged"))
  }
)
