package resource

// AnnotationConfirmDeletion on a Cluster lists Kubernetes objects as a plan names them, with
// commas between. The write that adds a name consents to that one deletion of the object.
const AnnotationConfirmDeletion = RoostPrefix + "confirm-deletion"
