package cluster

// ConnectAPI lets fake hosts make their clients as a real one does.
var ConnectAPI = connectAPI

// ControllerAccounts is compared with what a real controller manager makes.
var ControllerAccounts = controllerAccounts
