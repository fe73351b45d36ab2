name: local
