# Deep evidential regression: a Normal-Inverse-Gamma head.
name: der
