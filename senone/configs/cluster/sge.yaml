name: sge
