# Times one R package on one workload: Rscript peers.R PACKAGE FOLDER. See r_peers.py, which writes the folder.
arguments <- commandArgs(TRUE)
package <- arguments[1]
setwd(arguments[2])
suppressMessages(library(lavaan))
suppressMessages(library(package, character.only = TRUE))
data <- read.csv("data.csv")
model <- readLines("model.lav")
lambdas <- scan("lambdas.txt", quiet = TRUE)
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

if (package == "lavaan") {
  run <- timed(function() parameterEstimates(sem(model, data)))
  values <- run$result[run$result$label != "", c("label", "est", "se")]
} else if (package == "lessSEM") {
  start <- starting_point()
  run <- timed(function() lessSEM::lasso(start, regularized = penalized, lambdas = lambdas))
  values <- run$result@parameters
} else if (package == "lslx") {
  text <- paste(gsub("\\bb[0-9]+\\*", "", gsub("pen[0-9]+", "pen()", model)), collapse = "\n")
  run <- timed(function() plsem(text, data, penalty_method = "lasso", lambda_grid = lambdas, verbose = FALSE))
  objective <- function(l) {
    run$result$extract_numerical_condition(lambda = l, delta = Inf, include_faulty = TRUE)[["objective_value"]]
  }
  values <- data.frame(lambda = lambdas, objective = sapply(lambdas, objective))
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
