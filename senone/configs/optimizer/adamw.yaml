name: adamw
rate: 0.002
