# The R side of session.py. It reads requests from the standard input, and prints a line of JSON for each.
local({
  mark <- commandArgs(trailingOnly = TRUE)[1]
  loaded <- new.env()
  if (!l10n_info()$`UTF-8`) Sys.setlocale("LC_CTYPE", "C.UTF-8")  # or messages spell é as <U+00E9>

  read_texts <- function(input, size) {
    if (size == 0) return(character())
    ends <- readBin(input, "integer", size)  # in characters
    whole <- `Encoding<-`(rawToChar(readBin(input, "raw", readBin(input, "integer"))), "UTF-8")
    substring(whole, c(0, ends[-size]) + 1, ends)
  }

  # A value is its type, its length and its items, as `_encoded` writes them. Nothing in a request is parsed as code.
  read_value <- function(input) {
    head <- readBin(input, "integer", 2)
    if (length(head) < 2) quit(save = "no")
    size <- head[2]
    items <- function() lapply(seq_len(size), function(i) read_value(input))
    switch(head[1],
      NULL,
      as.logical(readBin(input, "integer", size)),
      { numbers <- readBin(input, "double", size); replace(numbers, is.nan(numbers), NA) },
      read_texts(input, size),
      items(),
      { keys <- read_value(input); setNames(items(), keys) }
    )
  }

  quoted <- function(texts) {
    texts <- enc2utf8(texts)
    escapes <- c("\\" = "\\\\", '"' = '\\"', "\n" = "\\n")
    for (sign in names(escapes)) texts <- gsub(sign, escapes[[sign]], texts, fixed = TRUE, useBytes = TRUE)
    sprintf('"%s"', texts)
  }

  # A vector is always an array. Seventeen digits identify a double.
  json <- function(value) {
    if (is.null(value)) return("null")
    if (is.list(value) && !is.null(names(value))) {
      return(paste0("{", paste(quoted(names(value)), vapply(value, json, ""), sep = ":", collapse = ","), "}"))
    }
    if (is.list(value)) {
      items <- vapply(value, json, "")
    } else if (is.logical(value)) {
      items <- ifelse(value, "true", "false")
    } else if (is.numeric(value)) {
      items <- sub("Inf", "Infinity", sprintf("%.17g", as.double(value)), fixed = TRUE)
    } else if (is.atomic(value)) {
      items <- quoted(as.character(value))
    } else {
      stop("The method returned an object of the class ", class(value)[1], ", where a data frame is expected.", call. = FALSE)
    }
    if (is.atomic(value)) items[is.na(value)] <- "null"
    paste0("[", paste(items, collapse = ","), "]")
  }

  # Runs a plugin's text once, in an environment of its own, and gives the methods that it registers.
  load_plugin <- function(plugin) {
    setwd(dirname(plugin$path))
    if (is.null(loaded[[plugin$key]])) {
      methods <- list()
      home <- new.env(parent = globalenv())
      home$simstudy_method <- function(name, method, rule = "threshold", formula = "") {
        is_text <- function(value) is.character(value) && length(value) == 1 && !is.na(value)
        if (!is_text(name) || !is.function(method) || !is_text(rule) || !is_text(formula)) {
          stop("simstudy_method() takes a name and a function, and optionally a rule and a formula as text.")
        }
        if (!is.null(methods[[name]])) stop("The method '", name, "' is registered twice.")
        methods[[name]] <<- list(method = method, rule = rule, formula = formula, statement = position)
      }
      statements <- parse(text = plugin$text, keep.source = TRUE, srcfile = srcfilecopy(basename(plugin$path), plugin$text))
      for (position in seq_along(statements)) eval(statements[[position]], home)
      loaded[[plugin$key]] <- list(methods = methods, statements = statements)
    }
    loaded[[plugin$key]]
  }

  # Each statement as its tokens, so that comments, spacing and the version of R make no difference.
  statement_texts <- function(statements) {
    tokens <- utils::getParseData(statements)
    if (is.null(tokens)) return(character())
    tokens <- tokens[tokens$terminal & !tokens$token %in% c("COMMENT", "';'"), ]
    starts <- vapply(attr(statements, "srcref"), function(place) place[1] * 1e6 + place[5], 0)
    words <- utils::getParseText(tokens, tokens$id)
    unname(vapply(split(words, findInterval(tokens$line1 * 1e6 + tokens$col1, starts)), paste, "", collapse = " "))
  }

  # The files of code or data that some code names, but for those that it names in order to write them.
  named_files <- function(code, seen = character()) {
    if (is.character(code)) {
      found <- setdiff(code[grepl("\\.(r|rds|rda|rdata|csv|tsv|dat|json|lav|stan)$", code, ignore.case = TRUE)], seen)
      found <- found[file.exists(found)]
      scripts <- found[grepl("\\.r$", found, ignore.case = TRUE)]
      return(c(found, unlist(lapply(scripts, function(script) named_files(parse(script), c(seen, found))))))
    }
    if (is.call(code) && grepl("^(.*::)?(write|save|cat$|sink$)", deparse(code[[1]])[1])) return(NULL)
    if (is.call(code) || is.expression(code) || is.pairlist(code)) unlist(lapply(as.list(code), named_files, seen))
  }

  describe <- function(request) {
    plugin <- load_plugin(request$plugin)
    texts <- statement_texts(plugin$statements)
    registering <- vapply(plugin$methods, function(own) own$statement, 0)
    unname(Map(function(name, own) {
      used <- setdiff(seq_along(texts), setdiff(registering, own$statement))
      code <- paste(texts[used], collapse = "\n")
      calls <- paste(deparse(own$method, width.cutoff = 500), collapse = " ")
      called <- unique(regmatches(calls, gregexpr("[[:alpha:]][[:alnum:].]*(?=::)", calls, perl = TRUE))[[1]])
      packages <- unique(c(called, setdiff(.packages(), c(getOption("defaultPackages"), "base"))))
      absent <- vapply(packages, function(package) system.file(package = package) == "", TRUE)
      arguments <- formals(own$method)
      list(
        name = name, rule = own$rule, formula = own$formula, code = code, arguments = as.character(names(arguments)),
        defaults = vapply(arguments, function(default) paste(deparse(default), collapse = " "), "", USE.NAMES = FALSE),
        files = as.character(unique(named_files(plugin$statements[used]))),
        packages = as.character(packages[!absent]),
        versions = vapply(packages[!absent], function(package) format(utils::packageVersion(package)), ""),
        absent = if (grepl("require", calls)) character() else as.character(packages[absent]),
        r = format(getRversion())
      )
    }, names(plugin$methods), plugin$methods))
  }

  prepare <- function(request) {
    load_plugin(request$plugin)
    for (package in request$packages) loadNamespace(package)
  }

  as_cases <- function(data) {
    values <- matrix(data$values, ncol = length(data$names))
    columns <- setNames(lapply(seq_along(data$names), function(j) values[, j]), data$names)
    if (!is.null(data$grouping)) columns[[data$grouping]] <- rep(data$groups, data$counts)
    list2DF(columns)
  }

  fit <- function(request) {
    method <- load_plugin(request$plugin)$methods[[request$name]]$method
    arguments <- request$arguments
    arguments$data <- as_cases(arguments$data)
    set.seed(request$seed, "Mersenne-Twister", "Inversion", "Rejection")
    do.call("method", arguments)
  }

  repeat {
    input <- file("stdin", "rb")  # opened for each request, since a method may close every connection
    request <- read_value(input)
    close(input)
    warnings <- character()
    answer <- tryCatch(
      withCallingHandlers(
        sprintf('"value":%s', json(switch(request$task, describe = describe, prepare = prepare, fit = fit)(request))),
        warning = function(condition) {
          warnings <<- union(warnings, conditionMessage(condition))
          tryInvokeRestart("muffleWarning")
        }
      ),
      error = function(condition) sprintf('"error":%s', json(conditionMessage(condition)))
    )
    while (sink.number()) sink()
    writeLines(paste0("\n", mark, "{", answer, ',"warnings":', json(warnings), "}"), useBytes = TRUE)
    flush(stdout())
  }
})
