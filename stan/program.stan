/**
 * The one Stan program: the shared hierarchy around a model's functions.
 *
 * Units (sessions or blocks) are sorted from longest to shortest, and trials
 * are stored step by step: every unit's first trial, then every second trial,
 * and so on. A stage is a run of steps that the same units take part in, and
 * `stages[s]` holds its numbers of units and of steps. So a model can treat
 * all units as one vector, with no padding.
 *
 * `theta` has a row per unit and a column per parameter, on the natural scale.
 * model.stanfunctions stands for the model's own file, which defines:
 *
 *   array[] int plan_trials(codes, stages, switches)
 *     What the likelihood needs of the codes, worked out once, such as indices.
 *   vector plan_measures(codes, measures, stages, switches)
 *     The same for real numbers, such as sufficient statistics.
 *   vector unit_log_lik(theta, plan, planned, stages, switches)
 *     Each unit's log-likelihood, from what those two returned. Both may have
 *     been padded at their end.
 *   matrix play_rng(theta, codes, measures, stages, switches, schedule)
 *     The model's own play: a row per trial, and a column for each response
 *     or outcome column of the family.
 *   matrix trial_values(theta, codes, measures, stages, switches)
 *     A row per trial, and a column for each of the model's regressors.
 *
 * stanc inlines functions by pasting each argument wherever it is used. So give
 * a computed vector a name before passing it, or a loop will compute it anew.
 *
 * defaults/ has the forms for a model with no measures or no regressors.
 * cores.stanfunctions stands for `one` or `several` in cores/.
 */
functions {
  #include hierarchy/effects.stanfunctions
  #include hierarchy/pilot.stanfunctions
  #include hierarchy/priors.stanfunctions
  #include hierarchy/splits.stanfunctions
  #include hierarchy/metropolis.stanfunctions
  #include model.stanfunctions
  #include hierarchy/regressors.stanfunctions
  #include cores.stanfunctions
}
data {
  // 1: sample the posterior. 2: evaluate given values. 3: simulate from them.
  // 4: average each trial's values over given sets. 5: sample by Metropolis moves.
  int<lower=1, upper=5> mode;
  
  // The trials.
  int n_units, n_slots, n_trials, n_codes, n_measures, n_stages;
  int n_switches, n_schedule, n_outcomes, n_shards, n_sets, n_values;
  array[n_trials, n_codes] int codes;
  matrix[n_trials, n_measures] measures;
  array[n_stages, 2] int stages;
  array[n_shards + 1, 3] int shards;
  vector[n_switches] switches;
  vector[n_schedule] schedule;
  
  // The link from eta to the model's parameters.
  int n_free;
  array[n_free] int free_slot, bounded;
  vector[n_free] link_offset, link_span;
  row_vector[n_slots] slot_constant;
  
  // The design. `own` holds every participant's own effects, one after another.
  int n_columns, n_own_columns, n_participants, n_own, n_sds, n_spreads;
  matrix[n_columns > 0 ? n_units : 0, n_columns] design;
  matrix[n_columns > 0 ? n_units : 0, n_own_columns] own_design;
  array[n_own_columns, n_free, n_units] int own_entry;
  array[n_participants] int own_count;
  array[n_own] int own_sd;
  // How the log SD of participant intercepts differs by group.
  matrix[n_own, n_spreads] spread_design;
  
  // The priors.
  vector[n_columns * n_free] coefficient_prior_mean, coefficient_prior_sd;
  vector[n_sds] sd_prior_scale, sd_prior_is_cauchy;
  vector[n_spreads] spread_prior_sd;
  
  // The pilot, which shapes the sampler's space and leaves the posterior alone.
  int most_own;
  vector[n_columns * n_free] pilot_coefficients;
  matrix[n_columns * n_free, n_columns * n_free] pilot_whitening;
  vector[n_own] pilot_pull;
  matrix[n_own, n_columns * n_free] pilot_coupling;
  array[n_participants] matrix[most_own, most_own] pilot_precision;
  
  // Bends along curved ridges: products of raw coefficients that they do not move.
  int n_bends;
  array[n_bends] int bend_first, bend_second;
  matrix[n_columns * n_free, n_bends] coefficient_bend;
  matrix[n_own, n_bends] pull_bend;
  
  // The split participants. A twin reads the raw values of its original.
  int n_splits, n_raw;
  array[n_own] int raw_entry;
  matrix[2 * n_splits + 1, n_own] side_own;
  matrix[2 * n_splits + 1, n_columns > 0 ? n_units : 0] side_units;
  matrix[2 * n_splits, n_units * n_free] gate_weights;
  vector[2 * n_splits] gate_offset;
  
  // The Metropolis moves of one draw: a direction's number, or past those a group-level value's.
  int n_kept, n_moves, n_directions, n_group_level;
  array[n_moves] int moves;
  array[n_directions] vector[n_own] directions;
  vector[n_group_level] group_level_steps;
  matrix[n_kept > 0 ? n_own : 0, n_group_level] own_scaling, own_absorbed;
  array[n_kept > 0 ? n_own : 0] int participant_of_own;
  array[n_kept > 0 ? n_units : 0] int participant_of_unit;
}
transformed data {
  int n_planned = mode < 3 || mode == 5 ? n_shards : 0;
  array[n_planned + 1, 2] int sizes = rep_array(0, n_planned + 1, 2);
  for (s in 1 : n_planned) {
    sizes[s, 1] = size(shard_plan(s, codes, stages, switches, shards));
    sizes[s, 2] = rows(shard_measures(s, codes, measures, stages, switches, shards));
  }
  array[n_planned, max(sizes[ : , 1])] int plans;
  array[n_planned] vector[max(sizes[ : , 2])] planned;
  for (s in 1 : n_planned) {
    plans[s, 1 : sizes[s, 1]] = shard_plan(s, codes, stages, switches, shards);
    planned[s, 1 : sizes[s, 2]] = shard_measures(s, codes, measures, stages, switches, shards);
  }
  int n_sampled = mode == 1 ? n_units : 0;
  int n_shared = n_columns * n_free;
  tuple(vector[n_shared], vector[n_shared], vector[n_sds], vector[n_sds], vector[n_spreads]) group_level_priors;
  group_level_priors = (coefficient_prior_mean,
                        coefficient_prior_sd,
                        sd_prior_scale,
                        sd_prior_is_cauchy,
                        spread_prior_sd);
}
parameters {
  matrix[n_sets * (n_units - n_sampled), n_slots] given;
  // The gradient with respect to these is each unit's own log-likelihood.
  vector[mode == 2 ? n_units : 0] unit_weight;
  
  vector[n_columns * n_free] raw_coefficients;
  vector[n_sds] raw_sds;
  vector[n_spreads] spreads;
  vector[n_raw] raw_own;
}
transformed parameters {
  vector[n_columns * n_free] coefficients;
  vector[n_sds] sds;
  matrix[n_sampled, n_free] eta;
  vector[2 * n_splits] side_density;
  real log_density = 0;
  if (mode < 3) {
    matrix[n_units, n_slots] theta;
    vector[2 * n_own] standard;
    if (mode == 1) {
      vector[n_bends] bends = raw_coefficients[bend_first] .* raw_coefficients[bend_second];
      coefficients = pilot_coefficients + pilot_whitening * raw_coefficients
                     + coefficient_bend * bends;
      sds = sinh(raw_sds);
      vector[n_own] own_sds = sds[own_sd] .* exp(spread_design * spreads);
      vector[n_own] raw = raw_own[raw_entry];
      vector[n_own] pull = pilot_pull - pilot_coupling * coefficients + pull_bend * bends;
      standard = standard_effects(raw, own_sds, pull, pilot_precision, own_count);
      vector[n_own] own = own_sds .* standard[1 : n_own];
      eta = linear_predictor(coefficients, design, own, own_design, own_entry);
      theta = natural_values(eta, slot_constant, free_slot, bounded, link_offset, link_span);
    } else {
      theta = given;
    }
    vector[n_units] log_lik = study_log_lik(theta, plans, planned, stages, switches, shards);
    if (mode == 1) {
      // The prior of the standardised effects, and their log Jacobian.
      vector[n_own] own_density = standard[n_own + 1 : 2 * n_own] - square(standard[1 : n_own]) / 2;
      vector[2 * n_splits + 1] density = side_own * own_density + side_units * log_lik;
      if (n_splits > 0) {
        side_density = density[2 : 2 * n_splits + 1] + log_gates(eta, gate_weights, gate_offset);
      }
      log_density = density[1] + either_side(side_density)
                    + normal_lpdf(coefficients | coefficient_prior_mean, coefficient_prior_sd)
                    + signed_sds_log_prior(sds, sd_prior_scale, sd_prior_is_cauchy)
                    + sum(log(cosh(raw_sds))) + normal_lpdf(spreads | 0, spread_prior_sd);
    } else {
      log_density = dot_product(unit_weight, log_lik);
    }
  }
}
model {
  target += log_density;
}
generated quantities {
  matrix[mode == 3 ? n_trials : 0, n_outcomes] played;
  if (mode == 3) {
    played = play_rng(given, codes, measures, stages, switches, schedule);
  }
  matrix[mode == 4 ? n_trials : 0, 2 * n_values] moments;
  if (mode == 4) {
    moments = trial_moments(given, n_sets, n_values, codes, measures, stages, switches);
  }
  matrix[n_group_level, n_kept] kept_group_level;
  matrix[n_own, n_kept] kept_own;
  vector[n_kept] kept_log_density;
  matrix[n_participants, n_directions + n_group_level] times_accepted;
  if (mode == 5) {
    times_accepted = rep_matrix(0, n_participants, n_directions + n_group_level);
    // The parameters hold the start as it is, but for the SDs, which are logs.
    vector[n_group_level] group_level = append_row(append_row(raw_coefficients, raw_sds), spreads);
    vector[n_own] own = raw_own;
    vector[n_own] log_sds = own_scaling * group_level;
    vector[n_units] log_lik;
    // Turn 0 moves nothing, and finds the start's likelihood.
    for (turn in 0 : n_kept * n_moves) {
      int move = moves[turn % n_moves + 1];
      int h = move - n_directions;
      vector[n_group_level] tried_group = group_level;
      vector[n_own] tried_own = own;
      if (turn > 0 && h > 0) {
        // Everyone's standardised effects stay, so all move with the group.
        real shift = group_level_steps[h] * metropolis_step_rng();
        tried_group[h] += shift;
        tried_own = own .* exp(shift * own_scaling[ : , h]);
      } else if (turn > 0) {
        tried_own = rotated_own_rng(own, log_sds, directions[move], own_count);
      }
      vector[n_shared] tried_coefficients = head(tried_group, n_shared);
      matrix[n_units, n_free] tried_eta = linear_predictor(tried_coefficients, design, tried_own,
                                                           own_design, own_entry);
      matrix[n_units, n_slots] theta = natural_values(tried_eta, slot_constant, free_slot, bounded,
                                                      link_offset, link_span);
      vector[n_units] tried_log_lik = study_log_lik(theta, plans, planned, stages, switches,
                                                    shards);
      array[n_participants] int accepts;
      if (turn == 0) {
        log_lik = tried_log_lik;
        continue;
      } else if (h > 0) {
        real gain = sum(tried_log_lik - log_lik)
                    + group_level_log_prior(tried_group, group_level_priors)
                    - group_level_log_prior(group_level, group_level_priors);
        int agreed = gain > -exponential_rng(1);
        accepts = rep_array(agreed, n_participants);
        if (agreed) {
          group_level = tried_group;
        }
      } else {
        vector[n_units] gains = tried_log_lik - log_lik;
        accepts = accepting_rng(gains, participant_of_unit, n_participants);
      }
      own = where_accepted(tried_own, own, accepts, participant_of_own);
      log_lik = where_accepted(tried_log_lik, log_lik, accepts, participant_of_unit);
      times_accepted[ : , move] += to_vector(accepts);
      // These moves are cheap, but add little until the own effects have changed.
      if (turn % 12 == 0) {
        tuple(vector[n_group_level], vector[n_own]) regrouped;
        regrouped = regrouped_rng(group_level, own, own_scaling, own_absorbed, group_level_priors);
        group_level = regrouped.1;
        own = regrouped.2;
      }
      if (h > 0 || turn % 12 == 0) {
        log_sds = own_scaling * group_level;
      }
      if (turn % n_moves == 0) {
        int draw = turn %/% n_moves;
        kept_group_level[ : , draw] = group_level;
        kept_own[ : , draw] = own;
        kept_log_density[draw] = sum(log_lik) + centred_log_prior(own, log_sds)
                                 + group_level_log_prior(group_level, group_level_priors);
      }
    }
  }
}
