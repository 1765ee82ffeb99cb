// The routers on a ring, with their links.

import { svg } from "./elements.js";

const CHAR_WIDTH = 8;

// Depth first along the links, so that neighbours sit side by side and few lines cross.
function ringOrder(routers, here) {
  const [byRouterId, order] = [new Map(routers.map((router) => [router.id, router])), new Set()];
  const visit = (router) => {
    if (!router || order.has(router)) return;
    order.add(router);
    router.links.forEach(([far]) => visit(byRouterId.get(far)));
  };
  [here, ...routers].forEach(visit);
  return order;
}

export function drawMap(map, routers, links) {
  const here = routers.find((router) => router.here);
  const unreached = links
    .filter((link) => link.state === "down")
    .map((link) => ({ id: link.peer, name: link.name ?? link.peer, kind: "down", links: [[here?.id, "down"]] }));
  const nodes = [...ringOrder(routers, here), ...unreached];

  const { width, height } = map.getBoundingClientRect();
  const labelChars = Math.floor((width * 0.24 - 15) / CHAR_WIDTH);
  const spread = nodes.length > 1 ? 1 : 0;
  const places = new Map(nodes.map((node, nth) => {
    const angle = Math.PI + (2 * Math.PI * nth) / nodes.length;
    const [across, down] = [spread * Math.cos(angle), spread * Math.sin(angle)];
    return [node.id, { x: width / 2 + across * width * 0.26, y: height / 2 + down * (height / 2 - 18), across }];
  }));

  // Both ends list a link, and it is drawn from one.
  const edges = nodes.flatMap((node) => node.links
    .filter(([far, state]) => places.has(far) && (state === "down" || node.id < far))
    .map(([far, state]) => {
      const [from, to] = [places.get(node.id), places.get(far)];
      return svg("line", { class: state, x1: from.x, y1: from.y, x2: to.x, y2: to.y });
    }));
  const marks = nodes.flatMap((node) => {
    const { x, y, across } = places.get(node.id);
    const side = across < -0.01 ? { x: x - 15, "text-anchor": "end" } : { x: x + 15 };
    const label = node.name.length > labelChars ? `${node.name.slice(0, labelChars)}…` : node.name;
    return [
      svg("circle", { class: node.here ? "here" : node.kind ?? "", cx: x, cy: y, r: 8 }, svg("title", {}, node.name)),
      svg("text", { ...side, y: y + 4 }, label),
    ];
  });
  map.replaceChildren(...edges, ...marks);
}
