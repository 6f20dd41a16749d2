const base = location.origin + location.pathname.replace(/\/*$/, "/");
const status = await (await fetch(base + "status")).json();
document.getElementById("status").textContent = JSON.stringify(status, null, 2);
