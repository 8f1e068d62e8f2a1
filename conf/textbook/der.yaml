# Every weight from a fresh start, on the exact data.
method: {start: fresh, noise: 0.0, points: 100, steps: 5000, learning_rate: 0.01}
