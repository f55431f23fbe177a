# Methods that need no package, for testing what crosses between Python and R.
slopes <- function(data) {
  fit <- .lm.fit(cbind(1, data$x1, data$x2), data$y)
  data.frame(parameter = c("y ~ x1", "y~x2", "y~~y"), estimate = c(fit$coefficients[-1], mean(fit$residuals^2)))
}

simstudy_method("r_ols", rule = "nonzero", function(data, model, penalized, pause = 0, ...) {
  Sys.sleep(pause)
  list(estimates = slopes(data), statistics = list(chance = runif(1), pid = Sys.getpid(), settings = deparse1(list(...))))
})

simstudy_method("r_echo", function(data, penalized, options) {
  bytes <- function(x) paste(writeBin(ifelse(is.na(x), Inf, x), raw()), collapse = "")
  statistics <- list(y = bytes(data$y), lacking = sum(is.na(data$y) & !is.nan(data$y)), groups = toString(unique(data[[options$group]])),
                     penalized = toString(penalized), missing = options$missing)
  list(estimates = data.frame(parameter = "y~x1", group = 2:1, estimate = data$x1[1:2]), statistics = statistics)
})

simstudy_method("r_faulty", function(data, fault, first) {
  if (first == 0 || abs(data$y[1] - first) < 1e-9) switch(fault,
    error = stop("a \"quoted\" λ\nfault"),
    warning = warning("look out"),
    unconverged = warning("the optimizer warns that a solution has NOT been found!"),
    hang = Sys.sleep(600),
    crash = tools::pskill(Sys.getpid(), tools::SIGKILL),
    quit = { cat("goodbye\n"); quit(status = 3) },
    noise = { cat(rep("{no answer}", 1e4), sep = "\n"); message("more"); closeAllConnections(); sink(tempfile()); cat("x") },
    object = return(lm(y ~ x1, data)),
    names = return(data.frame(parameter = c("b1", "b2"), estimate = 1)),
    twice = return(rbind(slopes(data), slopes(data))),
    text = return(transform(slopes(data), estimate = "1")),
    empty = return(transform(slopes(data), estimate = NA)),
    marker = return(data.frame(parameter = c("y~x1", "y~x2"), estimate = 0.5))
  )
  slopes(data)
})
