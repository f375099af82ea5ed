{{- if ne .Release.Namespace "open-cluster-management" }}
{{- fail "install this chart with --namespace open-cluster-management, where the towline commands look for the operator" }}
{{- end }}
{{- $image := required "set image: no Towline image is published, so build one and push it to your registry" .Values.image }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: towline-operator
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: towline-operator
    app.kubernetes.io/managed-by: {{ .Release.Service }}
spec:
  replicas: 1
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: towline-operator
    spec:
      serviceAccountName: towline-operator
      enableServiceLinks: false
      {{- if .Values.pullSecret }}
      imagePullSecrets:
        - name: open-cluster-management-image-pull-credentials
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        {{- with .Values.user }}
        runAsUser: {{ int64 . }}
        runAsGroup: {{ int64 . }}
        fsGroup: {{ int64 . }}
        {{- end }}
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: {{ quote $image }}
          args:
            - operator
            - {{ printf "--image=%s" $image | quote }}
            - --listen=:8080
            - --leader-elect
          ports:
            - name: metrics
              containerPort: 8080
          livenessProbe:
            httpGet: {path: /healthz, port: 8080}
            periodSeconds: 20
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: 8080}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 10
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
