// The dual-rate model with the classic hierarchy, as a careful user would write it: loops over
// sessions and trials, one vectorised likelihood, and plain non-centring.
data {
  int<lower=1> n_people, n_sessions, n_trials, n_columns, n_own, n_measured;
  array[n_sessions] int<lower=1, upper=n_people> person;
  array[n_sessions] int<lower=1, upper=n_trials> first, last;
  array[n_trials] int<lower=0, upper=1> channel;
  vector[n_trials] perturbation;
  array[n_measured] int<lower=1> measured, measured_session;
  vector[n_measured] adaptation;
  matrix[n_sessions, n_columns] design;
  matrix[n_sessions, n_own] own_design;
  matrix[n_columns, 5] coefficient_mean, coefficient_sd;
  matrix<lower=0>[n_own, 5] sd_scale;
  row_vector[5] lower_bound, span;
}
parameters {
  matrix[n_columns, 5] coefficients;
  matrix<lower=0>[n_own, 5] sds;
  array[n_people] matrix[n_own, 5] z;
}
transformed parameters {
  matrix[n_sessions, 5] eta = design * coefficients;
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
  vector[n_trials] predicted;
  vector[n_sessions] noise;
  for (j in 1 : n_sessions) {
    row_vector[5] theta = lower_bound + span .* Phi(eta[j]);
    real retention_fast = theta[1] * theta[2];
    real learning_fast = theta[3] + (1 - theta[3]) * theta[4];
    real fast = 0;
    real slow = 0;
    noise[j] = theta[5];
    for (t in first[j] : last[j]) {
      predicted[t] = fast + slow;
      fast *= retention_fast;
      slow *= theta[1];
      if (!channel[t]) {
        real gap = perturbation[t] - predicted[t];
        fast += learning_fast * gap;
        slow += theta[3] * gap;
      }
    }
  }
  adaptation ~ student_t(4, predicted[measured], noise[measured_session]);
}
