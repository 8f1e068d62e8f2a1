# One network of sine layers.
name: siren
