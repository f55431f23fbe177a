# Times one R package on one workload: Rscript peers.R TASK FOLDER. See r_peers.py, which writes the folder.
arguments <- commandArgs(TRUE)
task <- arguments[1]
package <- switch(task, rotation = "lavaan", blocks = , debiased = , polyhedral = "lslx", task)
setwd(arguments[2])
suppressMessages(library(lavaan))
suppressMessages(library(package, character.only = TRUE))
data <- read.csv("data.csv")
model <- readLines("model.lav")
lambdas <- scan("lambdas.txt", quiet = TRUE)
ordered <- readLines("ordered.txt")
penalized <- grep("^pen", lavaanify(model)$label, value = TRUE)

# The ML estimates, which are not timed. With penalized cross-loadings there are none.
starting_point <- function() suppressWarnings(sem(model, data, do.fit = !any(grepl("=~.*pen", model))))

# The median of as many runs as fill two seconds.
timed <- function(work) {
  seconds <- numeric()
  while (sum(seconds) < 2) {
    began <- Sys.time()
    capture.output(result <- suppressWarnings(suppressMessages(work())))
    seconds <- c(seconds, as.numeric(Sys.time() - began, units = "secs"))
  }
  list(seconds = median(seconds), result = result)
}

lslx_syntax <- function(lines) paste(gsub("\\bb[0-9]+\\*", "", gsub("pen[0-9]+", "pen()", lines)), collapse = "\n")

if (task == "rotation") {
  run <- timed(function() parameterEstimates(sem(model, data, rotation = "geomin", rotation.args = list(rstarts = 30))))
  values <- subset(run$result, op == "=~")
} else if (task == "blocks") {
  run <- timed(function() {
    fit <- lslx$new(lslx_syntax(model), data, verbose = FALSE)
    # The first block acts on f1 or i.
    rows <- fit$extract_specification()
    second <- rownames(rows)[rows$type == "pen" & !grepl("<-f1/|^i<-", rownames(rows))]
    fit$penalize_coefficient(second, penalty = "lasso", set = 2, verbose = FALSE)
    fit$fit("lasso", lambda_grid = lambdas, verbose = FALSE)
    fit
  })
  at <- function(a, b) run$result$extract_numerical_condition(lambda = list(a, b), delta = list(1, 1), include_faulty = TRUE)
  values <- expand.grid(second = lambdas, first = lambdas)
  values$objective <- mapply(at, values$first, values$second)["objective_value", ]
} else if (task %in% c("debiased", "polyhedral")) {
  run <- timed(function() {
    fit <- plsem(lslx_syntax(model), data, penalty_method = "lasso", lambda_grid = lambdas, verbose = FALSE)
    inference <- if (task == "debiased") "naive" else task
    fit$test_coefficient("bic", standard_error = "expected_information", debias = "one_step", inference = inference)
  })
  values <- run$result
} else if (package == "lavaan") {
  run <- timed(function() parameterEstimates(sem(model, data, ordered = if (length(ordered)) ordered)))
  values <- with(run$result, data.frame(name = paste0(lhs, op, rhs), est, se))
} else if (package == "lessSEM") {
  start <- starting_point()
  run <- timed(function() lessSEM::lasso(start, regularized = penalized, lambdas = lambdas))
  values <- run$result@parameters
} else if (package == "lslx") {
  settings <- list(lslx_syntax(model), data, penalty_method = "lasso", lambda_grid = lambdas, verbose = FALSE)
  if (length(ordered)) {
    settings$ordered_variable <- ordered
    # For polychorics lslx 0.6.11 asks for a kind of standard error that lavaan 0.6.14 refuses.
    correlations <- lavaan::lavCor
    assignInNamespace("lavCor", function(..., se) correlations(..., se = "robust.sem"), "lavaan")
  }
  run <- timed(function() do.call(plsem, settings))
  at <- function(l, extract) extract(lambda = l, delta = Inf, include_faulty = TRUE)
  values <- as.data.frame(t(sapply(lambdas, at, run$result$extract_coefficient)))
  names(values) <- sub("<-", "~", sub("(.*)<->(.*)", "\\2~~\\1", sub("(y.*)<-(f.*)", "\\2=~\\1", sub("/g$", "", names(values)))))
  values$lambda <- lambdas
  values$objective <- sapply(lambdas, at, run$result$extract_numerical_condition)["objective_value", ]
} else {
  # regsem has no warm starts, so four values of lambda stand for the forty.
  start <- starting_point()
  fit <- function(l) regsem(start, lambda = l, type = "lasso", pars_pen = penalized)
  run <- timed(function() lapply(lambdas[c(5, 15, 25, 35)], fit))
  run$seconds <- 10 * run$seconds
  values <- data.frame(lambda = numeric())
}
write.csv(values, "values.csv", row.names = FALSE)
cat(run$seconds, file = "seconds.txt")
