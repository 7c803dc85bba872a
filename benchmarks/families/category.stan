// Cooperative static COVIS with a unidimensional rule and the classic hierarchy, as a careful user
// would write it: one vectorised likelihood per block, and plain non-centring.
data {
  int<lower=1> n_people, n_sessions, n_trials, n_columns, n_own;
  array[n_sessions] int<lower=1, upper=n_people> person;
  array[n_sessions] int<lower=1, upper=n_trials> first, last;
  vector[n_trials] x, y, ruled, answered, answered_a;
  real side;
  matrix[6, 6] basis;
  matrix[n_sessions, n_columns] design;
  matrix[n_sessions, n_own] own_design;
  matrix[n_columns, 10] coefficient_mean, coefficient_sd;
  matrix<lower=0>[n_own, 10] sd_scale;
  row_vector[10] lower_bound, span;
}
parameters {
  matrix[n_columns, 10] coefficients;
  matrix<lower=0>[n_own, 10] sds;
  array[n_people] matrix[n_own, 10] z;
}
transformed parameters {
  matrix[n_sessions, 10] eta = design * coefficients;
  for (j in 1 : n_sessions) {
    eta[j] += own_design[j] * (sds .* z[person[j]]);
  }
}
model {
  to_vector(coefficients) ~ normal(to_vector(coefficient_mean), to_vector(coefficient_sd));
  to_vector(sds) ~ normal(0, to_vector(sd_scale));
  for (i in 1 : n_people) {
    to_vector(z[i]) ~ std_normal();
  }
  for (j in 1 : n_sessions) {
    int n = last[j] - first[j] + 1;
    array[n] int t = linspaced_int_array(n, first[j], last[j]);
    row_vector[10] theta = span .* eta[j];
    for (k in {1, 3, 4, 5}) {
      theta[k] = lower_bound[k] + span[k] * Phi(eta[j, k]);
    }
    real squared = dot_self(theta[6 : 10]) / 4;
    row_vector[6] h = append_col(1 - squared, theta[6 : 10]) * basis / (1 + squared);
    real perceptual = square(theta[4]) * theta[5];
    vector[n] mean_h = h[1] * square(x[t]) + h[2] * square(y[t]) + h[3] * (x[t] .* y[t])
                       + h[4] * x[t] + h[5] * y[t] + (h[6] + perceptual * (h[1] + h[2]));
    vector[n] slopes = square(2 * h[1] * x[t] + h[3] * y[t] + h[4])
                       + square(2 * h[2] * y[t] + h[3] * x[t] + h[5]);
    real constant = square(perceptual) * (2 * square(h[1]) + 2 * square(h[2]) + square(h[3]))
                    + square(theta[4]) - perceptual;
    vector[n] sign = 2 * answered_a[t] - 1;
    vector[n] by_rule = Phi(side / theta[3] * (sign .* (ruled[t] - theta[2])));
    vector[n] by_procedure = Phi(-sign .* mean_h ./ sqrt(perceptual * slopes + constant));
    target += dot_product(answered[t], log(theta[1] * by_rule + (1 - theta[1]) * by_procedure));
  }
}
