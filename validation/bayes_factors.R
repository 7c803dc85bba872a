# The R part of bayes_factors.py, which passes a directory with the inputs and reads the results from it.
suppressMessages(library(BayesFactor))
setwd(commandArgs(trailingOnly = TRUE)[1])
set.seed(1)

# lmBF draws log g from independent normals, whose tails are lighter than the integrand's. Its weights
# can have infinite variance, and then its estimates run low by more than the error that it reports.
# So the reference is the package's own design matrix, scales and integrand, under a multivariate t.
integrate_model <- function(formula, data, draw_count = 10000, df = 4) {
  package <- asNamespace("BayesFactor")
  types <- package$createDataTypes(formula, "participant", data, analysis = "lm")
  x <- scale(as.matrix(package$fullDesignMatrix(formula, data, types)), scale = FALSE)
  y <- data$value - mean(data$value)
  scales <- package$createRscales(formula, data, types, "medium", "nuisance", "medium", NULL)
  term <- package$createGMap(formula, data, types)
  xx <- crossprod(x)
  yx <- crossprod(y, x)
  counts <- table(term)
  log_density <- function(log_g) {
    if (any(abs(log_g) > 20)) return(-Inf)
    package$Qg(log_g, sum(y^2), length(y), xx, yx, scales, term, counts, matrix(1, 0, 0), limit = FALSE)
  }
  optimum <- nlminb(0 * scales, function(log_g) -log_density(log_g))
  covariance <- 1.5 * solve(-optimHess(optimum$par, log_density))
  points <- mvtnorm::rmvt(draw_count, covariance, df, delta = optimum$par)
  log_weights <- apply(points, 1, log_density) - mvtnorm::dmvt(points, optimum$par, covariance, df)
  weights <- exp(log_weights - max(log_weights))
  list(log_bf = max(log_weights) + log(mean(weights)), error = sd(weights) / mean(weights) / sqrt(draw_count))
}

fixed <- list(NULL, "a", "b", c("a", "b"), c("a", "b", "a:b"))
cases <- read.csv("anova.csv")
models <- do.call(rbind, lapply(split(cases, cases$case), function(data) {
  for (name in c("participant", "a", "b")) data[[name]] <- factor(data[[name]])
  random <- c("participant", if (data$slopes[1] == 1) c("participant:a", "participant:b"))
  do.call(rbind, lapply(fixed, function(terms) {
    formula <- reformulate(c(terms, random), "value")
    fit <- lmBF(formula, data, whichRandom = "participant", progress = FALSE)
    data.frame(case = data$case[1], integrate_model(formula, data), lmBF = extractBF(fit, logbf = TRUE)$bf)
  }))
}))
write.csv(models, "models.csv", row.names = FALSE)

pairs <- read.csv("pairs.csv")
log_bf <- sapply(split(pairs, pairs$case), function(data) {
  extractBF(correlationBF(data$x, data$y, rscale = 1), logbf = TRUE)$bf
})
write.csv(data.frame(log_bf), "correlations.csv", row.names = FALSE)
