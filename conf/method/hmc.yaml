# Hamiltonian Monte Carlo.
name: hmc
