apiVersion: v2
name: towline-operator
description: Towline's operator, which runs hubs and agents from their resources
type: application
version: 0.1.0
appVersion: 0.1.0
