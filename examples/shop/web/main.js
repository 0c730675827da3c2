const form = document.querySelector("form");

function line({ item, packed }) {
  const element = document.createElement("li");
  element.textContent = `${item} (${packed ? "packed" : "waiting"})`;
  return element;
}

// Shows the orders, and looks again for as long as one is waiting.
async function showOrders() {
  const orders = await (await fetch("/api/orders")).json();
  document.querySelector("ol").replaceChildren(...orders.map(line));
  if (orders.some((order) => !order.packed)) setTimeout(showOrders, 500);
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const body = JSON.stringify({ item: new FormData(form).get("item") });
  await fetch("/api/orders", { method: "POST", body });
  form.reset();
  await showOrders();
});

await showOrders();
