<?xml version="1.0" encoding="UTF-8"?>
<Capabilities xmlns="http://www.opengis.net/wmts/1.0" xmlns:ows="http://www.opengis.net/ows/1.1" version="1.0.0">
  <ows:ServiceIdentification>
    <ows:Title>MaskSDM</ows:Title>
    <ows:ServiceType>OGC WMTS</ows:ServiceType>
    <ows:ServiceTypeVersion>1.0.0</ows:ServiceTypeVersion>
  </ows:ServiceIdentification>
  <Contents>
    <Layer>
      <ows:Title>{{ title }}</ows:Title>
      <ows:Abstract>{{ abstract }}</ows:Abstract>
      <ows:WGS84BoundingBox>
        <ows:LowerCorner>{{ bounds[:2] | join(" ") }}</ows:LowerCorner>
        <ows:UpperCorner>{{ bounds[2:] | join(" ") }}</ows:UpperCorner>
      </ows:WGS84BoundingBox>
      <ows:Identifier>masksdm</ows:Identifier>
      <Style isDefault="true"><ows:Identifier>default</ows:Identifier></Style>
      <Format>image/png</Format>
      <TileMatrixSetLink><TileMatrixSet>WebMercatorQuad</TileMatrixSet></TileMatrixSetLink>
      <ResourceURL format="image/png" resourceType="tile" template="{{ url_template }}"/>
    </Layer>
    <TileMatrixSet>
      <ows:Identifier>WebMercatorQuad</ows:Identifier>
      <ows:SupportedCRS>urn:ogc:def:crs:EPSG::3857</ows:SupportedCRS>
      {%- for matrix in matrices %}
      <TileMatrix>
        <ows:Identifier>{{ matrix.id }}</ows:Identifier>
        <ScaleDenominator>{{ matrix.scaleDenominator }}</ScaleDenominator>
        <TopLeftCorner>{{ matrix.pointOfOrigin | join(" ") }}</TopLeftCorner>
        <TileWidth>{{ matrix.tileWidth }}</TileWidth>
        <TileHeight>{{ matrix.tileHeight }}</TileHeight>
        <MatrixWidth>{{ matrix.matrixWidth }}</MatrixWidth>
        <MatrixHeight>{{ matrix.matrixHeight }}</MatrixHeight>
      </TileMatrix>
      {%- endfor %}
    </TileMatrixSet>
  </Contents>
</Capabilities>
