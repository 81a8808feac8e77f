package cluster

// ConnectAPI lets fake hosts make their clients as a real one does.
var ConnectAPI = connectAPI
