//! Places on Earth, in degrees: distances on a sphere, and polygons on the map of longitude and latitude.

use std::fmt;
use std::sync::Arc;

/// The mean radius of the Earth.
pub(in crate::filter) const RADIUS_METRES: f64 = 6_371_008.8;

/// Extents are this many degrees too wide, about a centimetre, to allow for rounding.
const MARGIN: f64 = 1e-7;

pub(in crate::filter) fn is_position(lat: f64, lon: f64) -> bool {
    lat.abs() <= 90.0 && lon.abs() <= 180.0
}

/// Metres between two positions, each a latitude and a longitude. The `libm` crate gives the same on every
/// machine, which routers that test one event must agree on.
pub(super) fn distance([lat_a, lon_a]: [f64; 2], [lat_b, lon_b]: [f64; 2]) -> Option<f64> {
    if !is_position(lat_a, lon_a) || !is_position(lat_b, lon_b) {
        return None;
    }
    let half = |degrees: f64| libm::sincos(degrees.to_radians() / 2.0);
    let square = |value: f64| value * value;
    let (north, middle, east) = (half(lat_b - lat_a), half(lat_b + lat_a), half(lon_b - lon_a));
    // The haversines of the angle and of its supplement. As sums of squares, both stay precise near zero.
    let near = square(north.0 * east.1) + square(middle.1 * east.0);
    let far = square(north.1 * east.1) + square(middle.0 * east.0);
    Some(2.0 * RADIUS_METRES * libm::atan2(near.sqrt(), far.sqrt()))
}

/// A rectangle of the map. Its longitudes may run past ±180, where it goes on at the map's other edge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::filter) struct Extent {
    pub lat: [f64; 2],
    pub lon: [f64; 2],
}

impl Extent {
    /// Covers all that lies within a distance of a position.
    pub fn around([lat, lon]: [f64; 2], metres: f64) -> Self {
        let reach = (metres / RADIUS_METRES).to_degrees() + MARGIN;
        let sine = reach.to_radians().sin() / lat.to_radians().cos();
        // Close to a pole the arc sine magnifies every error.
        let is_polar = lat.abs() + reach >= 90.0 - MARGIN || sine > 0.999;
        let width = if is_polar { 360.0 } else { sine.asin().to_degrees() * (1.0 + 1e-6) + MARGIN };
        Self { lat: [lat - reach, lat + reach], lon: [lon - width, lon + width] }
    }

    /// Its longitudes as one range on the map, or as two if it crosses the date line.
    pub fn longitudes(self) -> Vec<[f64; 2]> {
        let turns = ((self.lon[0] + 180.0) / 360.0).floor();
        let [west, east] = self.lon.map(|lon| lon - 360.0 * turns);
        match east {
            _ if east - west >= 360.0 => vec![[-180.0, 180.0]],
            ..180.0 => vec![[west, east]],
            _ => vec![[west, 180.0], [-180.0, east - 360.0]],
        }
    }
}

/// One or more polygons. Each is its outline, and then its holes.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::filter) struct Area {
    polygons: Vec<Vec<Ring>>,
    text: Box<str>,
}

impl Area {
    /// Reads a `POLYGON` or a `MULTIPOLYGON` in well-known text.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (word, rest) = text.split_at(text.find('(').unwrap_or(text.len()));
        let mut reader = Reader(rest);
        let polygon = |reader: &mut Reader<'_>| reader.list(|reader| Ring::new(reader.list(Reader::point)?));
        let polygons = match &word.trim().to_ascii_uppercase()[..] {
            "POLYGON" => vec![polygon(&mut reader)?],
            "MULTIPOLYGON" => reader.list(polygon)?,
            _ => return Err("the area is not a POLYGON or a MULTIPOLYGON"),
        };
        if reader.0.trim().is_empty() { Ok(Self { polygons, text: text.into() }) } else { Err(UNPAIRED) }
    }

    /// An edge belongs to its polygon. Unknown for what is no position.
    pub fn contains(&self, lat: f64, lon: f64) -> Option<bool> {
        let holds = |rings: &Vec<Ring>| {
            rings[0].side(lat, lon) != Side::Outside
                && rings[1..].iter().all(|it| it.side(lat, lon) != Side::Inside)
        };
        is_position(lat, lon).then(|| self.polygons.iter().any(holds))
    }

    pub fn extents(&self) -> impl Iterator<Item = Extent> {
        self.polygons.iter().map(|rings| rings[0].extent())
    }

    /// Its outline, if there is no more to it.
    pub fn only_ring(&self) -> Option<&Ring> {
        match &self.polygons[..] {
            [rings] if rings.len() == 1 => rings.first(),
            _ => None,
        }
    }

    /// About how many words it takes.
    pub fn weight(&self) -> usize {
        self.polygons.iter().flatten().map(|ring| 2 * ring.corners.len()).sum()
    }
}

impl fmt::Display for Area {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::filter) enum Side {
    Outside,
    Edge,
    Inside,
}

/// A closed line, unrolled: where it crosses the date line, its longitudes run on past ±180.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::filter) struct Ring {
    /// Each is a longitude and a latitude. The last is the first again.
    pub corners: Arc<[[f64; 2]]>,
    west: f64,
    east: f64,
}

impl Ring {
    fn new(mut corners: Vec<[f64; 2]>) -> Result<Self, &'static str> {
        if corners.first() != corners.last() {
            corners.push(corners[0]);
        }
        if corners.len() < 4 {
            return Err("a polygon needs three corners");
        }
        // An edge goes the short way round, unless it runs from one side of the map to the other.
        let (mut previous, mut turns) = (corners[0][0], 0.0);
        for [lon, _] in &mut corners {
            let step = *lon - previous;
            if step.abs() > 180.0 && step.abs() != 360.0 {
                turns -= step.signum();
            }
            (previous, *lon) = (*lon, *lon + 360.0 * turns);
        }
        // A line that has gone round the Earth encloses the nearer pole.
        if turns != 0.0 {
            let pole = 90.0_f64.copysign(corners.iter().map(|[_, lat]| lat).sum());
            let (first, last) = (corners[0], corners[corners.len() - 1]);
            corners.extend([[last[0], pole], [first[0], pole], first]);
        }
        let [west, east] = span(corners.iter().map(|[lon, _]| *lon));
        if west < -540.0 || east > 540.0 {
            return Err("the polygon winds round the Earth more than once");
        }
        Ok(Self { corners: corners.into(), west, east })
    }

    #[inline]
    pub fn side(&self, lat: f64, lon: f64) -> Side {
        let mut side = Side::Outside;
        for lon in
            [lon, lon - 360.0, lon + 360.0].into_iter().filter(|lon| (self.west..=self.east).contains(lon))
        {
            side = match (side, self.side_in_plane(lon, lat)) {
                // An edge on both sides of the map is only a seam.
                (_, Side::Inside) | (Side::Edge, Side::Edge) => return Side::Inside,
                (Side::Outside, found) => found,
                _ => side,
            };
        }
        side
    }

    /// Counts the edges that a line from the point to the east crosses.
    fn side_in_plane(&self, x: f64, y: f64) -> Side {
        let mut is_inside = false;
        for &[[ax, ay], [bx, by]] in self.corners.array_windows() {
            if (y < ay && y < by) || (y > ay && y > by) {
                continue;
            }
            let turn = (bx - ax) * (y - ay) - (x - ax) * (by - ay);
            if turn == 0.0 && (ax.min(bx)..=ax.max(bx)).contains(&x) {
                return Side::Edge;
            }
            is_inside ^= ((ay > y) != (by > y)) & ((turn > 0.0) == (by > ay));
        }
        if is_inside { Side::Inside } else { Side::Outside }
    }

    fn extent(&self) -> Extent {
        let [south, north] = span(self.corners.iter().map(|[_, lat]| *lat));
        Extent { lat: [south - MARGIN, north + MARGIN], lon: [self.west - MARGIN, self.east + MARGIN] }
    }
}

fn span(values: impl Iterator<Item = f64>) -> [f64; 2] {
    values
        .fold([f64::INFINITY, f64::NEG_INFINITY], |[least, most], value| [least.min(value), most.max(value)])
}

const UNPAIRED: &str = "the polygon's parentheses and commas are out of place";

/// The well-known text that is left to read.
struct Reader<'a>(&'a str);

impl Reader<'_> {
    /// One or more items, between commas and in parentheses.
    fn list<T>(
        &mut self,
        item: impl Fn(&mut Self) -> Result<T, &'static str>,
    ) -> Result<Vec<T>, &'static str> {
        let mut items = vec![];
        while self.take_if(if items.is_empty() { '(' } else { ',' }) {
            items.push(item(self)?);
        }
        if !items.is_empty() && self.take_if(')') { Ok(items) } else { Err(UNPAIRED) }
    }

    fn point(&mut self) -> Result<[f64; 2], &'static str> {
        let point;
        (point, self.0) = self.0.split_at(self.0.find([',', ')']).unwrap_or(self.0.len()));
        let mut numbers = point.split_whitespace().map(str::parse::<f64>);
        match [numbers.next(), numbers.next(), numbers.next()] {
            [Some(Ok(lon)), Some(Ok(lat)), None] if lon.abs() <= 360.0 && lat.abs() <= 90.0 => Ok([lon, lat]),
            _ => Err("a corner is not a longitude and then a latitude"),
        }
    }

    fn take_if(&mut self, mark: char) -> bool {
        self.0.trim_start().strip_prefix(mark).map(|rest| self.0 = rest).is_some()
    }
}
