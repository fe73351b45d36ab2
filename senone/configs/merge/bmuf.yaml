# Block momentum as in Chen and Huo (ICASSP 2016): Nesterov momentum of 1 - 1/replicas.
name: bmuf
