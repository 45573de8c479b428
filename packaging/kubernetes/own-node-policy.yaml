# RBAC cannot say "its own node". A pod's token names the node that the pod is
# on, so this policy can. It needs Kubernetes 1.30.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: spot-agent-own-node
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [UPDATE]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [DELETE]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/status]
        operations: [UPDATE]
  matchConditions:
    - name: from-an-agent-pod
      expression: >-
        request.userInfo.username == 'system:serviceaccount:spot-agent:spot-agent' &&
        has(request.userInfo.extra) &&
        'authentication.kubernetes.io/node-name' in request.userInfo.extra
  variables:
    - name: target
      expression: >-
        request.resource.resource == 'nodes' ? request.name : oldObject.spec.?nodeName.orValue('')
  validations:
    - expression: variables.target in request.userInfo.extra['authentication.kubernetes.io/node-name']
      reason: Forbidden
      message: spot-agent may change only its own node and the pods on it
    # A patch of the status could also change a pod's addresses and labels, and so draw a Service's traffic.
    - expression: >-
        request.resource.resource != 'pods' || request.operation != 'UPDATE' ||
        [[dyn(object), dyn(oldObject)], [dyn(oldObject), dyn(object)]].all(pair,
          ['metadata', 'status'].all(part, pair[0][part].all(field,
            field in ['conditions', 'managedFields'] ||
            field in pair[1][part] && pair[0][part][field] == pair[1][part][field])) &&
          pair[0].status.?conditions.orValue([]).all(condition,
            condition.type == 'DisruptionTarget' || condition in pair[1].status.?conditions.orValue([])))
      reason: Forbidden
      message: of a pod, spot-agent may change only the DisruptionTarget condition
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: spot-agent-own-node
spec:
  policyName: spot-agent-own-node
  validationActions: [Deny]
