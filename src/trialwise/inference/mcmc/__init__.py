"""Posterior sampling with NUTS or Metropolis-within-Gibbs, and convergence diagnostics."""
