// Latent-basis growth, with a horseshoe on the weights of the covariates.
data {
  int<lower=1> N, items, K;
  matrix[items, items] Syy;  // divisor N
  matrix[items, K %/% 2] Syx;
  matrix[K %/% 2, K %/% 2] Sxx;
  vector[items] mean_y;
  vector[K %/% 2] mean_x;
}
parameters {
  vector[K] z;
  vector<lower=0>[K] rho;
  real<lower=0> tau;
  vector[items - 2] loading;
  vector<lower=0>[items] residual_sd;
  vector<lower=0>[2] factor_sd;
  real<lower=-1, upper=1> correlation;
  vector[2] intercept;
}
transformed parameters {
  vector[K] theta = z .* rho * tau;  // the intercept's weights, and then the slope's
}
model {
  matrix[items, 2] L = append_col(rep_vector(1, items), append_row(0, append_row(loading, 1)));
  matrix[2, K %/% 2] B = to_matrix(theta, 2, K %/% 2, 0);
  matrix[2, 2] Phi = quad_form_diag([[1, correlation], [correlation, 1]], factor_sd);
  vector[items] gap = mean_y - L * (intercept + B * mean_x);
  matrix[items, items] cross = L * (B * Syx');
  matrix[items, items] W = Syy - cross - cross' + quad_form(quad_form(Sxx, B'), L') + gap * gap';
  matrix[items, items] Sigma = add_diag(quad_form_sym(Phi, L'), square(residual_sd));
  target += -0.5 * N * (log_determinant_spd(Sigma) + trace(mdivide_left_spd(Sigma, W)));
  z ~ std_normal();
  rho ~ cauchy(0, 1);
  tau ~ cauchy(0, 1);
  loading ~ normal(0, 10);
  residual_sd ~ gamma(1, 0.5);
  factor_sd ~ gamma(1, 0.5);
  intercept ~ normal(0, 1000);
}
