# lavaan as a method: simstudy run STUDY --plugin examples/peers/lavaan.R
# Settings such as `estimator: MLM` or `se: bootstrap` go to lavaan::sem().
library(lavaan)

simstudy_method("lavaan_ml", rule = "wald", formula = "lavaan::sem()", function(data, model, options, ...) {
  fit <- do.call("sem", c(list(model = model, data = data), modifyList(options, list(...))))
  p <- lavaan::parameterEstimates(fit)
  estimates <- data.frame(parameter = paste0(p$lhs, p$op, p$rhs), estimate = p$est)
  estimates$group <- p$group
  estimates$se <- p$se
  estimates$lower <- p$ci.lower
  estimates$upper <- p$ci.upper
  list(estimates = estimates, converged = lavaan::lavInspect(fit, "converged"))
})
