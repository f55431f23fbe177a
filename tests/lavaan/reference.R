# Writes data/ and reference/: lavaan's results for the models in models.json. Run it in this folder:
#   Rscript reference.R
suppressMessages(library(lavaan))

set.seed(1939)
hs <- HolzingerSwineford1939
hs_missing <- hs[c("school", "sex", "ageyr", paste0("x", 1:9))]
for (name in c("x1", "x2", "x5")) hs_missing[runif(301) < plogis(-2 + 0.8 * scale(hs$x4)), name] <- NA

skewed <- function() (rchisq(400, 4) - 4) / sqrt(8)
simulated <- within(data.frame(x1 = rnorm(400), x2 = skewed(), x3 = rnorm(400)), {
  m1 <- 0.5 * x1 + 0.3 * x2 + skewed()
  m2 <- 0.4 * x1 + skewed()
  e1 <- 0.5 * m1 + 0.3 * m2 + 0.2 * x1 + skewed() * (1 + 0.3 * abs(x1))
  e2 <- 0.6 * x2 + 0.5 * x3 + skewed()
  y1 <- (e1 + 0.3 * e2) / (1 - 0.3 * 0.4)
  y2 <- 0.4 * y1 + e2
  rm(e1, e2)
})
n <- 800
ordinal <- data.frame(g = rep(1:2, c(450, 350)), x1 = round(rnorm(n), 3), x2 = rbinom(n, 1, 0.4))
f <- with(ordinal, 0.4 * x1 + 0.3 * x2 + 0.3 * (g - 1) + rnorm(n, 0, 0.8 + 0.1 * g))
h <- 0.4 * f + 0.2 * ordinal$x1 + rnorm(n, 0, 0.9)
response <- function(factor) runif(1, 0.5, 0.85) * factor + rnorm(n, 0, 0.7)
cuts <- list(c(-1.3, -0.5, 0.4, 1.3), c(-1, 0, 1), c(0.3, 1.2), c(-1.5, -1, -0.3, 0.2, 0.9, 1.6))
for (j in 1:8) ordinal[[paste0("y", j)]] <- findInterval(response(if (j <= 4) f else h + 0.2 * f * (j == 5)), cuts[[(j - 1) %% 4 + 1]])
for (j in 1:5) ordinal[[paste0("b", j)]] <- as.integer(response(f) > 0.3 * j - 0.7)
ordinal$rare <- ordinal$b1 * (response(f) > 2)
for (j in 1:3) ordinal[[paste0("c", j)]] <- round(10 * j + j * response(if (j == 1) f else h), 3)
slope <- rnorm(n, 0.3, 0.3)
for (j in 1:4) ordinal[[paste0("w", j)]] <- findInterval(f + (j - 1) * slope + rnorm(n, 0, 0.7), c(-0.3, 0.6, 1.5))
ordinal_missing <- ordinal[c("x1", paste0("y", 1:8), paste0("c", 1:3))]
for (name in c("y1", "y2", "y6", "y7", "c1", "c2")) ordinal_missing[runif(n) < 0.12, name] <- NA

stored <- list(
  ordinal = ordinal, ordinal_missing = ordinal_missing,
  hs_missing = hs_missing, political_democracy = PoliticalDemocracy,
  demo_growth = round(Demo.growth, 4), simulated = round(simulated, 4)
)
dir.create("data", showWarnings = FALSE)
dir.create("reference", showWarnings = FALSE)
for (name in names(stored)) write.csv(stored[[name]], sprintf("data/%s.csv", name), row.names = FALSE)
datasets <- c(list(hs = hs), sapply(names(stored), function(name) read.csv(sprintf("data/%s.csv", name)), simplify = FALSE))

fit_case <- function(case) {
  options <- case$options
  if (length(options)) names(options) <- gsub("_", ".", names(options))
  data <- datasets[[case$data]]
  if (is.null(options$sample.nobs)) options$data <- data else options$sample.cov <- cov(data[c("sex", "ageyr", paste0("x", 1:9))])
  kind <- if (is.null(options$se)) "expected" else options$se
  options$se <- NULL
  if (!is.null(options$ordered)) {
    options$estimator <- if (is.null(options$estimator)) "WLSMV" else "ULSMV"
    if (identical(options$fixed.x, FALSE)) options$conditional.x <- FALSE
  } else if (identical(options$estimator, "uls")) {
    options <- modifyList(list(fixed.x = TRUE, se = if (kind == "robust") "robust.sem" else "none"), options)
  } else if (kind == "robust") options$estimator <- "MLR" else options$information <- kind
  options$model <- paste(case$model, collapse = "\n")
  if (grepl("efa(", options$model, fixed = TRUE)) {
    options$rotation.args <- list(rstarts = 30, geomin.epsilon = c(options$geomin.epsilon, 0.001)[1])
    if (identical(options$rotation, "target")) {
      free <- !outer(paste0("x", 1:6), c("f1", "f2"), function(item, f) paste0(f, "=~", item) %in% options$rotation.target)
      options$rotation.args <- c(options$rotation.args, list(target = 0 * free, target.mask = 1 - free))
      options$rotation <- "pst"
    }
    options$geomin.epsilon <- options$rotation.target <- NULL
    # lavaan's two kinds of standard error differ from each other by up to .011. The default agrees with ours for
    # geomin on nine items, and "delta" elsewhere. test_exploratory.py holds ours to exact derivatives.
    if (!identical(case, cases$efa_geomin)) options$rotation.se <- "delta"
    return(do.call("sem", options))
  }
  options$em.h1.tol <- 1e-10
  options$em.h1.iter.max <- 10000
  # At this tolerance nlminb stops on rounding error and says that it failed, so the gradient decides.
  tight <- list(control = list(rel.tol = 1e-14, x.tol = 1e-12, sing.tol = 1e-20), optim.force.converged = TRUE)
  fit <- suppressWarnings(do.call("sem", c(options, tight)))
  if (slope(fit) > 1e-5) fit <- do.call("sem", options) # forcing convergence turns off lavaan's other starts
  stopifnot(slope(fit) < 1e-5)
  fit
}

slope <- function(fit) {
  gradient <- unclass(lavInspect(fit, "gradient"))
  # F_ULS has the unit of a squared variance.
  if (fit@Options$estimator == "ULS" && !fit@Model@categorical) gradient <- gradient / mean(diag(fit@SampleStats@cov[[1]]))^2
  max(abs(if (fit@Model@eq.constraints) gradient %*% fit@Model@eq.constraints.K else gradient))
}

# With fixed predictors and means, lavaan 0.6.14's own statistic departs from Browne's formula, so that is written out.
browne <- function(fit) {
  if (!fit@Options$meanstructure || !length(lavNames(fit, "ov.x"))) return(lavTest(fit, test = "browne.residual.nt")$stat)
  s <- lavInspect(fit, "sampstat")$cov
  halve <- lav_matrix_duplication_ginv(nrow(s))
  root <- t(chol(lav_matrix_bdiag(s, 2 * halve %*% kronecker(s, s) %*% t(halve))))
  residuals <- solve(root, lavInspect(fit, "wls.obs") - lavInspect(fit, "wls.est"))
  (nobs(fit) - 1) * sum(qr.resid(qr(solve(root, lavInspect(fit, "delta"))), residuals)^2)
}

wanted <- c(
  "npar", "df", "chisq", "pvalue", "baseline.chisq", "baseline.df", "cfi", "tli", "logl", "unrestricted.logl", "aic",
  "bic", "ntotal", "rmsea", "rmsea.ci.lower", "rmsea.ci.upper", "srmr", "chisq.scaled", "chisq.scaling.factor",
  "pvalue.scaled", "rmsea.scaled", "cfi.scaled", "tli.scaled"
)
estimates <- measures <- NULL
cases <- jsonlite::read_json("models.json", simplifyVector = TRUE)
for (name in names(cases)) {
  fit <- fit_case(cases[[name]])
  table <- parTable(fit)
  if (is.null(table$se)) table$se <- NA
  table$standardized <- standardizedSolution(fit, se = FALSE, remove.eq = FALSE)$est.std
  table$group <- c("", lavInspect(fit, "group.label"), "")[table$group + 1]
  # The moments of fixed predictors are no parameters, and neither is the loading that lavaan adds for `f =~ 0`.
  predictors <- if (lavInspect(fit, "options")$fixed.x) lavNames(fit, "ov.x")
  table <- table[table$op != "==" & !table$lhs %in% predictors & !(table$op == "=~" & table$lhs == table$rhs), ]
  estimates <- rbind(estimates, with(table, data.frame(
    model = name, parameter = ifelse(op == ":=", lhs, paste0(lhs, op, rhs)), group, free = free > 0 | op == ":=",
    estimate = signif(est, 10), se = signif(se, 10), standardized = signif(standardized, 10)
  )))
  values <- fitMeasures(fit)
  values <- values[names(values) %in% wanted]
  if (fit@Model@categorical) {
    # The plain statistic is no test. lavaan 0.6.14 still gives it a p-value.
    values <- c(values[names(values) != "pvalue"], fitMeasures(fit, c("baseline.chisq.scaled", "rmsea.ci.upper.scaled")))
  } else if (lavInspect(fit, "options")$estimator == "ULS") {
    values <- c(values[c("npar", "df", "srmr")], chisq = browne(fit))
  }
  measures <- rbind(measures, data.frame(model = name, measure = names(values), value = signif(unclass(values), 12)))
}
write.csv(estimates, "reference/estimates.csv", row.names = FALSE, quote = FALSE)
write.csv(measures, "reference/measures.csv", row.names = FALSE, quote = FALSE)
writeLines(paste("lavaan", packageVersion("lavaan")), "reference/version.txt")
