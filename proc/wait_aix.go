package proc

// noHang is WNOHANG, which Go does not define for AIX.
const noHang = 1
